// A stock libp2p node, which has no secret. For each address that it is given, it prints which of
// softstate's protocols it can open there.
import '../../dist/cli/polyfill.js'
import { circuitRelayTransport } from '@libp2p/circuit-relay-v2'
import { identify } from '@libp2p/identify'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'

const PROTOCOLS = [
  '/ipfs/id/1.0.0',
  '/ipfs/ping/1.0.0',
  '/ipfs/lan/kad/1.0.0',
  '/ipfs/bitswap/1.2.0',
  '/softstate/name/1.0.0',
  '/libp2p/autonat/1.0.0',
  '/libp2p/circuit/relay/0.2.0/hop',
  '/libp2p/dcutr',
]

const node = await createLibp2p({
  transports: [tcp(), circuitRelayTransport()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  services: { identify: identify({ runOnConnectionOpen: false }) },
})
const results = []
for (const address of process.argv.slice(2)) {
  const opened = []
  for (const protocol of PROTOCOLS) {
    await node.dialProtocol(multiaddr(address), protocol, { runOnLimitedConnection: true }).then(
      () => opened.push(protocol),
      () => {},
    )
  }
  results.push(opened)
}
console.log(JSON.stringify(results))
await node.stop()

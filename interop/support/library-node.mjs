// A js-libp2p node with the built library's services. It prints events as `--json` does.
//   library-node.mjs SERVER PEER-ID  connects to the peer, which it finds on the public DHT
import '../../dist/cli/polyfill.js'
import { setTimeout as sleep } from 'node:timers/promises'
import { identify } from '@libp2p/identify'
import { kadDHT } from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import { ping } from '@libp2p/ping'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { reachability } from '../../dist/net/index.js'
import { baseNodeOptions } from '../../dist/net/node/base-options.js'

/** A punch that only seems to work dies when the five seconds of its dial are over. */
const OUTLAST_DIAL_MS = 5_500

const [server, peer] = process.argv.slice(2)
const print = (event, fields) => console.log(JSON.stringify({ event, ...fields }))
const start = (listen, services) =>
  createLibp2p({
    ...baseNodeOptions(),
    addresses: { listen },
    services: { identify: identify(), ping: ping(), ...services },
  })

const dht = kadDHT({ initialQuerySelfInterval: 0 })
const node = await start([], { dht, reach: reachability({ dialOnly: true }) })
await node.dial(multiaddr(server))
try {
  const connection = await node.services.reach.connect(peerIdFromString(peer))
  await sleep(OUTLAST_DIAL_MS)
  await node.services.identify.identify(connection)
  print('result', { address: connection.remoteAddr, status: connection.status })
} catch ({ name, message }) {
  print('result', { name, message })
}
await node.stop()

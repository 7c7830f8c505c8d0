// A js-libp2p node with the built library's services, which prints what happens as `--json` does.
// library-node.mjs '{ "peers": [address], "isHub": false, "listen": [address], "read": address }'
import '../../dist/cli/polyfill.js'
import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { identify } from '@libp2p/identify'
import { kadDHT } from '@libp2p/kad-dht'
import { noise } from '@libp2p/noise'
import { peerIdFromString } from '@libp2p/peer-id'
import { ping } from '@libp2p/ping'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { hubRelay, reachability } from '../../dist/libp2p/index.js'

const PROTOCOL = '/test/download/1.0.0'
const {
  peers = [],
  isHub = false,
  listen = ['/ip4/0.0.0.0/tcp/0'],
  read,
} = JSON.parse(process.argv[2])
const print = (event, fields) => console.log(JSON.stringify({ event, ...fields }))
const digest = (bytes) => createHash('sha256').update(bytes).digest('hex')

const node = await createLibp2p({
  addresses: { listen: read ? [] : listen },
  transports: [tcp()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  services: {
    identify: identify(),
    ping: ping(),
    dht: kadDHT({ clientMode: !isHub }),
    reach: isHub ? hubRelay() : reachability({ dialOnly: read !== undefined }),
  },
})
const content = randomBytes(1 << 20)
await node.handle(PROTOCOL, async (stream) => {
  stream.send(content)
  await stream.close()
})
node.services.reach.addEventListener?.('change', ({ detail }) => print('reachability', detail))
await Promise.all(peers.map((address) => node.dial(multiaddr(address))))
print('ready', { peerId: node.peerId, addresses: node.getMultiaddrs(), digest: digest(content) })

if (read) {
  try {
    const connection = await node.services.reach.connect(peerIdFromString(read))
    const chunks = []
    for await (const chunk of await connection.newStream(PROTOCOL)) chunks.push(chunk.subarray())
    print('read', { digest: digest(Buffer.concat(chunks)), from: connection.remoteAddr })
  } catch ({ name, message }) {
    print('read', { name, message })
  }
} else await once(process, 'SIGINT')
await node.stop()

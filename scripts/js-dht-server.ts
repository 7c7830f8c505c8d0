// One js-libp2p DHT server for announce-run.ts. It joins the peers in its arguments, tells its
// parent its address, and ends with its parent.
import '../src/cli/polyfill.js'
import { multiaddr } from '@multiformats/multiaddr'
import { createTestnet } from '../src/net/testnet/index.js'

process.once('disconnect', () => process.exit())
const { servers, addresses } = await createTestnet({ size: 1 })
await Promise.all(process.argv.slice(2).map((peer) => servers[0].dial(multiaddr(peer))))
process.send?.(`${addresses[0]}`)

import { multiaddr } from '@multiformats/multiaddr'
import { expect, onTestFinished, test } from 'vitest'
import { DhtStream } from '../src/net/dht/dht-stream.js'
import { MAX_PROVIDERS_REPLY_BYTES, RecordEncoder } from '../src/net/dht/messages.js'
import { kademliaNetwork } from '../src/net/index.js'
import { cidOf } from '../test/support/cids.js'
import { recordsOf, startTestnet } from '../test/support/dht.js'
import { startKubo } from './support/kubo.js'

const popular = cidOf('popular')
const key = popular.multihash.bytes
/** Long addresses, which nothing can dial, let a few providers fill a reply as thousands would. */
const LONG_ADDRESSES = Array.from({ length: 30 }, (_, index) =>
  multiaddr(`/http-path/${index}${'x'.repeat(4_000)}`),
)

test('Kubo takes a record for a CID whose providers do not fit in its reply', async () => {
  const swarm = await startKubo(1)
  onTestFinished(() => swarm.stop())
  const [kubo] = swarm.nodes
  const testnet = await startTestnet(0)
  const signal = AbortSignal.timeout(150_000)
  const crowdIn = async () => {
    const other = await testnet.createNode()
    const addresses = LONG_ADDRESSES.map(({ bytes }) => bytes)
    const encoder = new RecordEncoder(other.peerId.toMultihash().bytes, addresses)
    const opened = await other.dialProtocol(multiaddr(kubo.address), testnet.protocol)
    await new DhtStream(opened, MAX_PROVIDERS_REPLY_BYTES).ask(encoder.window([key], key), signal)
  }
  for (let count = 0; count < 34; count++) await crowdIn()
  await expect(crowdIn()).rejects.toMatchObject({ name: 'InvalidDataLengthError' })

  const node = await testnet.createNode()
  await node.dial(multiaddr(kubo.address))
  const network = kademliaNetwork(node)
  onTestFinished(() => network.close())
  expect(await network.send(kubo.peerId, recordsOf([popular]), { signal })).toEqual([true])
})

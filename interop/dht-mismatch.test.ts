import { passthroughMapper } from '@libp2p/kad-dht'
import { multiaddr } from '@multiformats/multiaddr'
import { expect, onTestFinished, test } from 'vitest'
import { startHub } from '../src/apps/hub/index.js'
import { sweepingDHT } from '../src/net/index.js'
import { cidOf } from '../test/support/cids.js'
import { startTestnet } from '../test/support/dht.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

test("the manual's node, with a hub as its peer, soon names the options that make it work", async () => {
  const hub = await startHub({ stateDir: temporaryFolder() })
  onTestFinished(() => hub.stop())
  const testnet = await startTestnet(0)
  const start = async (init) => {
    const node = await testnet.createNode({ services: { dht: sweepingDHT(init) } })
    await node.dial(multiaddr(hub.status().addresses[0]))
    return node
  }
  const protocol = '/ipfs/lan/kad/1.0.0'
  const [plain, half, whole] = await Promise.all(
    [{}, { protocol }, { protocol, peerInfoMapper: passthroughMapper }].map(start),
  )
  const mapper = 'peerInfoMapper: passthroughMapper'
  const refused = (call, advice) =>
    expect(call).rejects.toMatchObject({
      name: 'DhtMismatchError',
      message: expect.stringContaining(advice),
    })
  await Promise.all([
    refused(plain.contentRouting.provide(cidOf('a')), `protocol: "${protocol}" and ${mapper}`),
    refused(plain.services.dht.provideMany([cidOf('b')]), protocol),
    refused(half.contentRouting.provide(cidOf('c')), mapper),
    whole.contentRouting.provide(cidOf('d')),
  ])
  expect(hub.status().records).toBe(1)
  expect(plain.services.dht.sweep.status().held).toBe(2)
})

import { multiaddr } from '@multiformats/multiaddr'
import { MemoryDatastore } from 'datastore-core'
import { Key } from 'interface-datastore'
import { expect, onTestFinished, test } from 'vitest'
import { BlockAnnouncements } from '../../src/apps/holder/announcing.js'
import { planShare } from '../../src/apps/share/plan.js'
import { idOfMultihash } from '../../src/content/unixfs/block.js'
import { cidOf } from '../support/cids.js'
import { startTestnet } from '../support/dht.js'
import { until } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'

test('after a change of address, progress is saved under the new one, spelled as 0.1 did', async () => {
  const testnet = await startTestnet(1)
  const node = await testnet.createNode()
  const root = cidOf('root')
  const ids = new Set([idOfMultihash(root.multihash.bytes)])
  const blocks = { size: 1, ids: () => ids, has: (id) => ids.has(id) }
  const store = new MemoryDatastore()
  const announcements = new BlockAnnouncements({
    node,
    store,
    announced: { root, blocks },
    plan: await planShare(temporaryFolder(), { peers: testnet.addresses.map(String) }),
    emit: expect.fail,
    onChange() {},
    onAnnounced() {},
  })
  onTestFinished(() => announcements.stop())
  announcements.start()
  await until(() => !announcements.isBusy)
  const accepted = () => announcements.provider.republisher.status().recordsAccepted
  const before = accepted()

  await node.components.transportManager.listen([multiaddr('/ip4/127.0.0.1/tcp/0')])
  await until(() => accepted() > before && announcements.provider.republisher.status().findable)
  await announcements.stop()
  const head = JSON.parse(Buffer.from(await store.get(new Key('/softstate/progress/head'))))
  const addresses = node.getMultiaddrs().map(String).sort()
  expect(addresses).toHaveLength(2)
  expect(head.scope).toBe([testnet.protocol, testnet.servers[0].peerId, ...addresses].join(' '))
})

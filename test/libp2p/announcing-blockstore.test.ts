import { MemoryBlockstore } from 'blockstore-core/memory'
import { expect, test } from 'vitest'
import { announcingBlockstore } from '../../src/net/index.js'
import { cidOf, cidsOf, finds } from '../support/cids.js'
import { contentsOf, listed } from '../support/datastores.js'
import {
  countStored,
  eventually,
  settled,
  startSweeper,
  startTestnet,
  stores,
} from '../support/dht.js'

const [a, b, c] = ['a', 'b', 'c'].map((text) => ({ cid: cidOf(text), bytes: Buffer.from(text) }))

async function setUp(announce, sweep = {}, blocks = new MemoryBlockstore()) {
  const testnet = await startTestnet(1)
  const blockstore = announcingBlockstore(blocks, { announce })
  const node = await startSweeper(testnet, { blockstore, sweep })
  const announced = async () => {
    await settled(node)
    const { sweep } = node.services.dht
    return [a, b, c]
      .filter(({ cid }) => sweep.inspect(cid)?.announced)
      .map(({ bytes }) => `${bytes}`)
  }
  const restart = async () => {
    await node.stop()
    await node.start()
    await testnet.join(node)
  }
  return { testnet, blockstore, node, announced, restart }
}

test('there is no default for what is announced', () => {
  for (const options of [undefined, {}, { announce: true }]) {
    expect(() => announcingBlockstore(new MemoryBlockstore(), options)).toThrow('Choose which')
  }
})

test('a block that is put is found without a provide, until it is deleted', async () => {
  const { testnet, blockstore, node, announced } = await setUp('all')
  await blockstore.put(a.cid, a.bytes)
  await listed(blockstore.putMany([b, c]))
  expect(await announced()).toEqual(['a', 'b', 'c'])
  expect(await finds(await testnet.createNode(), a.cid, node)).toBe(true)
  expect(await listed(blockstore.get(a.cid))).toEqual([a.bytes])

  await blockstore.delete(a.cid)
  await listed(blockstore.deleteMany([b.cid]))
  expect(await announced()).toEqual(['c'])
})

test('blocks from before the start are announced, if chosen', async () => {
  const blocks = new MemoryBlockstore()
  await listed(blocks.putMany([a, b]))
  const { testnet, node, announced } = await setUp((cid) => cid.equals(a.cid), {}, blocks)
  await eventually(announced).toEqual(['a'])
  expect(await stores(testnet.servers[0], b.cid, node)).toBe(false)
  // Nor does the node own up to the other when asked directly.
  expect(await stores(node, b.cid, node)).toBe(false)
})

test('a change of choice takes effect on recheck', async () => {
  let isChosen = false
  const { blockstore, announced } = await setUp(async () => isChosen)
  await blockstore.put(a.cid, a.bytes)
  expect(await announced()).toEqual([])
  for (const expected of [['a'], []]) {
    isChosen = !isChosen
    await blockstore.recheck(a.cid)
    expect(await announced()).toEqual(expected)
  }
})

test('an explicit provide needs no block, and outlasts one', async () => {
  const { blockstore, node, announced } = await setUp('all')
  await node.contentRouting.provide(a.cid)
  await blockstore.put(a.cid, a.bytes)
  await blockstore.delete(a.cid)
  expect(await announced()).toEqual(['a'])
})

test('a cancel outlasts snapshots and restarts, until a provide or a new put', async () => {
  const { blockstore, node, announced, restart } = await setUp('all')
  await listed(blockstore.putMany([a, b, c]))
  for (const { cid } of [a, b]) await node.contentRouting.cancelReprovide(cid)
  await restart()
  await eventually(announced).toEqual(['c'])
  expect(node.services.dht.sweep.status().held).toBe(1)

  await node.contentRouting.provide(a.cid)
  await blockstore.put(b.cid, b.bytes)
  expect(await announced()).toEqual(['a', 'b', 'c'])
})

test('a block that was cancelled and deleted can be put again while the node is stopped', async () => {
  const { testnet, blockstore, node, announced } = await setUp('all')
  await blockstore.put(a.cid, a.bytes)
  await settled(node)
  await node.contentRouting.cancelReprovide(a.cid)
  await blockstore.delete(a.cid)
  await node.stop()
  await blockstore.put(a.cid, a.bytes)
  await node.start()
  await testnet.join(node)
  expect(await announced()).toEqual(['a'])
})

test('the cancels of blocks deleted around the wrapper do not pile up', async () => {
  const blocks = new MemoryBlockstore()
  const { blockstore, node } = await setUp('all', { rescanIntervalMs: 20 }, blocks)
  const cancels = async () =>
    Object.keys(await contentsOf(node.components.datastore, '/softstate/dht/cancelled')).length
  await listed(blockstore.putMany([a, b]))
  for (const { cid } of [a, b]) await node.contentRouting.cancelReprovide(cid)
  await blocks.delete(a.cid)
  await eventually(cancels).toBe(1)
})

test('a choice that throws is reported, and the block is stored', async () => {
  const { blockstore, node } = await setUp(() => Promise.reject(new Error('no answer')))
  const faults = []
  node.services.dht.sweep.addEventListener('fault', ({ detail }) =>
    faults.push(detail.error.message),
  )
  await blockstore.put(a.cid, a.bytes)
  expect(await blockstore.has(a.cid)).toBe(true)
  expect(faults).toContain('no answer')
})

test('a choice that throws for one stored block costs no other, and is asked again', async () => {
  const testnet = await startTestnet(1)
  const cids = cidsOf('stored', 200)
  const blocks = new MemoryBlockstore()
  for (const cid of cids) await blocks.put(cid, a.bytes)
  let isBroken = true
  const announce = (cid) => {
    if (isBroken && cid.equals(cids[9])) throw new Error('no answer')
    return true
  }
  const blockstore = announcingBlockstore(blocks, { announce })
  const node = await startSweeper(testnet, { blockstore }, { start: false })
  const { sweep } = node.services.dht
  const faults = []
  sweep.addEventListener('fault', ({ detail }) => faults.push(detail.error.message))
  await node.start()
  await testnet.join(node)
  await eventually(() => sweep.status()).toMatchObject({ announced: 199, findable: false })
  expect(await countStored(testnet.servers[0], cids, node)).toBe(199)
  await eventually(() => faults).toContain('no answer')

  isBroken = false
  await eventually(() => sweep.status()).toMatchObject({ announced: 200, findable: true })
})

test("'pinned' without followPins says so at the first put", async () => {
  const { blockstore } = await setUp('pinned')
  await expect(blockstore.put(a.cid, a.bytes)).rejects.toThrow('followPins')
})

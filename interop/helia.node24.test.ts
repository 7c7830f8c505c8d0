import { withBitswap } from '@helia/bitswap'
import { withLibp2pLight } from '@helia/libp2p'
import { unixfs } from '@helia/unixfs'
import { identify } from '@libp2p/identify'
import { kadDHT } from '@libp2p/kad-dht'
import { noise } from '@libp2p/noise'
import { ping } from '@libp2p/ping'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { MemoryBlockstore } from 'blockstore-core/memory'
import { MemoryDatastore } from 'datastore-core/memory'
import { createHeliaLight } from 'helia'
import { describe, expect, onTestFinished, test } from 'vitest'
import { announcingBlockstore, sweepingDHT } from '../src/net/index.js'
import { cidOf, finds } from '../test/support/cids.js'
import { listed } from '../test/support/datastores.js'
import { settled, startTestnet, stores } from '../test/support/dht.js'

/** The light constructors bring no routers or bootstrap peers, so this stays on loopback. */
async function startHelia(testnet, { announce, blocks = new MemoryBlockstore(), datastore } = {}) {
  const blockstore = announce ? announcingBlockstore(blocks, { announce }) : blocks
  const dht = announce ? sweepingDHT({ ...testnet.dhtInit, blockstore }) : kadDHT(testnet.dhtInit)
  const helia = withBitswap(
    withLibp2pLight(createHeliaLight({ blockstore, datastore }), {
      addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
      transports: [tcp()],
      connectionEncrypters: [noise()],
      streamMuxers: [yamux()],
      services: { dht, identify: identify(), ping: ping() },
    }),
  )
  if (announce === 'pinned' || announce === 'roots') blockstore.followPins(helia.pins)
  onTestFinished(() => helia.stop())
  await helia.start()
  await testnet.join(helia.libp2p)
  return helia
}

async function announcedBy(helia) {
  await settled(helia.libp2p)
  const { held, announced } = helia.libp2p.services.dht.sweep.status()
  expect(announced).toBe(held)
  return held
}

const text = (words) => new TextEncoder().encode(words)
const read = async (helia, cid) => Buffer.concat(await listed(unixfs(helia).cat(cid)))

test('a block that is added, with no call to provide, is found and fetched by another node', async () => {
  const testnet = await startTestnet(3)
  const sharer = await startHelia(testnet, { announce: 'all' })
  const cid = await unixfs(sharer).addBytes(text('hello'))
  expect(await announcedBy(sharer)).toBe(1)
  expect(`${await read(await startHelia(testnet), cid)}`).toBe('hello')

  await sharer.blockstore.delete(cid)
  expect(await announcedBy(sharer)).toBe(0)
  // Helia cancelled the CID as it deleted the block. Adding it again is a new wish.
  await unixfs(sharer).addBytes(text('hello'))
  expect(await announcedBy(sharer)).toBe(1)
  await sharer.gc()
  expect(await announcedBy(sharer)).toBe(0)
})

test('pinning and unpinning take effect after the put, and what is only read stays private', async () => {
  const testnet = await startTestnet(2)
  const other = await startHelia(testnet, { announce: 'all' })
  const theirs = await unixfs(other).addBytes(text('theirs'))
  await announcedBy(other)

  const helia = await startHelia(testnet, { announce: 'pinned' })
  await read(helia, theirs)
  const threeBlocks = new Uint8Array(1_500_000).map((_, index) => index % 251)
  const file = await unixfs(helia).addBytes(threeBlocks)
  expect(await announcedBy(helia)).toBe(0)

  const blocks = await listed(helia.pins.add(file))
  expect(await announcedBy(helia)).toBe(3)
  const seeker = await testnet.createNode()
  for (const cid of blocks) expect(await finds(seeker, cid, helia.libp2p)).toBe(true)
  expect(await finds(seeker, theirs, helia.libp2p)).toBe(false)

  // A block that two pins share stays until both are gone.
  const leaf = blocks.find((cid) => !cid.equals(file))
  await listed(helia.pins.add(leaf))
  await listed(helia.pins.rm(file))
  expect(await announcedBy(helia)).toBe(1)
  await listed(helia.pins.rm(leaf))
  expect(await announcedBy(helia)).toBe(0)
})

test("'roots' announces a pin's root alone, also after a restart, and the rest is still fetched", async () => {
  const testnet = await startTestnet(1)
  const state = {
    announce: 'roots',
    blocks: new MemoryBlockstore(),
    datastore: new MemoryDatastore(),
  }
  const first = await startHelia(testnet, state)
  const threeBlocks = new Uint8Array(1_500_000).map((_, index) => index % 251)
  const file = await unixfs(first).addBytes(threeBlocks)
  expect(await announcedBy(first)).toBe(0)
  const blocks = await listed(first.pins.add(file))
  expect([blocks.length, await announcedBy(first)]).toEqual([3, 1])
  for (const cid of blocks) {
    expect(await stores(testnet.servers[0], cid, first.libp2p)).toBe(cid.equals(file))
  }
  expect((await read(await startHelia(testnet), file)).equals(threeBlocks)).toBe(true)
  await first.stop()

  const second = await startHelia(testnet, state)
  expect(await announcedBy(second)).toBe(1)
  await listed(second.pins.rm(file))
  expect(await announcedBy(second)).toBe(0)
})

test('pins, provides and cancels all outlast a restart', async () => {
  const state = {
    announce: 'pinned',
    blocks: new MemoryBlockstore(),
    datastore: new MemoryDatastore(),
  }
  const first = await startHelia(await startTestnet(1), state)
  const [kept, cancelled, unpinned] = await Promise.all(
    ['kept', 'cancelled', 'unpinned'].map((words) => unixfs(first).addBytes(text(words))),
  )
  for (const cid of [kept, cancelled]) await listed(first.pins.add(cid))
  const blockless = cidOf('no block')
  await first.routing.provide(blockless)
  await first.routing.cancelReprovide(cancelled)
  await first.stop()

  const testnet = await startTestnet(1)
  const second = await startHelia(testnet, state)
  const stored = () =>
    Promise.all(
      [kept, blockless, cancelled, unpinned].map((cid) =>
        stores(testnet.servers[0], cid, second.libp2p),
      ),
    )
  await expect.poll(stored, { timeout: 30_000 }).toEqual([true, true, false, false])
  expect(await announcedBy(second)).toBe(2)
})

describe('only finished pins count, whatever Helia counts', () => {
  async function setUp() {
    const testnet = await startTestnet(1)
    const state = {
      announce: 'pinned',
      blocks: new MemoryBlockstore(),
      datastore: new MemoryDatastore(),
    }
    const helia = await startHelia(testnet, state)
    const files = unixfs(helia)
    const [shared, empty] = [await files.addBytes(text('shared')), await files.addDirectory()]
    const [a, b] = [await files.cp(shared, empty, 'a'), await files.cp(shared, empty, 'b')]
    const run = async (...steps) => {
      for (const [method, ...args] of steps) await listed(helia.pins[method](...args))
    }
    const announcedAfterRestart = async () => {
      await helia.stop()
      return announcedBy(await startHelia(testnet, state))
    }
    return { helia, files, shared, a, b, run, announcedAfterRestart }
  }

  test('a block under two pins goes with the second, also when one was made twice', async () => {
    const { helia, shared, a, b, run, announcedAfterRestart } = await setUp()
    await run(['add', a], ['add', b], ['rm', a])
    expect(await announcedBy(helia)).toBe(2)
    await run(['rm', b])
    expect(await announcedBy(helia)).toBe(0)

    await run(['add', a], ['add', b], ['rm', a], ['add', a], ['rm', b])
    expect(await announcedBy(helia)).toBe(2)
    await run(['rm', a])
    expect(await helia.pins.isPinned(shared)).toBe(true)
    expect(await announcedBy(helia)).toBe(0)
    expect(await stores(helia.libp2p, shared, helia.libp2p)).toBe(false)
    expect(await announcedAfterRestart()).toBe(0)
  })

  test('an interrupted pin announces nothing, and takes nothing from another', async () => {
    const { helia, a, b, run, announcedAfterRestart } = await setUp()
    await run(['add', b])
    for await (const _ of helia.pins.add(a)) break
    expect(await helia.pins.isPinned(a)).toBe(true)
    expect(helia.libp2p.services.dht.sweep.inspect(a)).toBeUndefined()
    expect(await announcedBy(helia)).toBe(2)
    expect(await announcedAfterRestart()).toBe(2)
  })

  test('a removal that is dropped halfway withdraws every block', async () => {
    const { helia, a, run } = await setUp()
    await run(['add', a])
    await helia.pins.rm(a).next()
    expect(await announcedBy(helia)).toBe(0)
  })

  test("a pin's depth is kept to", async () => {
    const { helia, files, a, b, run, announcedAfterRestart } = await setUp()
    await run(['add', b, { depth: 0 }])
    expect(await announcedBy(helia)).toBe(1)
    const top = await files.cp(a, await files.addDirectory(), 'below')
    expect(await listed(helia.pins.add(top, { depth: 1 }))).toHaveLength(2)
    expect(await announcedAfterRestart()).toBe(3)
  })
})

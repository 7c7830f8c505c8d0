import fc from 'fast-check'
import { Key } from 'interface-datastore'
import { expect, test } from 'vitest'
import { Deduplicator } from '../../packages/core/src/index.js'
import { seededRandom } from '../support/random.js'
import { nothing, numbered, refuse } from './contract.js'
import { WatchedDatastore } from './watched-datastore.js'

test('concurrent messages share one write, as a batch does', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox()
  datastore.puts = []
  await Promise.all(numbered(0, 1000).map((id) => inbox.receive(id, nothing)))
  await inbox.receiveBatch(numbered(1000, 10_000), nothing)
  expect(datastore.puts).toHaveLength(2)
})

test('a write to a large, full set costs what a write to an empty one does', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox({ maxTrackedMessages: 2000 })
  datastore.puts = []
  for (const id of numbered(0, 6000)) await inbox.receive(id, nothing)
  const [single] = datastore.puts
  const merges = datastore.puts.filter((bytes) => bytes !== single)
  expect(datastore.puts.length - merges.length).toBe(6000)
  expect(merges).toEqual(Array(Math.floor(6000 / 512)).fill(merges[0]))
  expect(merges[0]).toBeLessThan(512 * single)
})

test.each(['first-seen', 'last-seen'])(
  'the store stays flat at ten times the cap (%s)',
  async (expiry) => {
    const datastore = new WatchedDatastore()
    const inbox = await datastore.openInbox({ maxTrackedMessages: 1000, expiry })
    const sizes = []
    for (let first = 0; first < 10_000; first += 50) {
      await inbox.receiveBatch(
        numbered(Math.max(0, first - 100), Math.min(first + 50, 150)),
        nothing,
      )
      sizes.push(datastore.storedBytes)
    }
    const bytesOfCap = 1000 * (2 + 7)
    expect(Math.max(...sizes)).toBeLessThan(bytesOfCap * (expiry === 'last-seen' ? 2.6 : 1.2))
  },
)

test('one id that is renewed without end neither grows the store nor pushes others off it', async () => {
  const datastore = new WatchedDatastore()
  const config = { maxTrackedMessages: 10, expiry: 'last-seen' }
  const inbox = await datastore.openInbox(config)
  await inbox.receive('quiet', nothing)
  for (let copy = 0; copy < 3000; copy++) await inbox.receive('hot', nothing)
  expect(Object.keys(datastore.records).length).toBeLessThan(300)
  expect(await (await datastore.openInbox(config)).receive('quiet', refuse)).toBe('duplicate')
})

test.each(['write', 'close', 'open'])(
  'expired ids leave the store at the next %s',
  async (step) => {
    let nowMs = 0
    const options = { retentionMs: 1000, now: () => nowMs }
    const datastore = new WatchedDatastore()
    const inbox = await datastore.openInbox(options)
    await inbox.receiveBatch(numbered(0, 100), nothing)
    nowMs = 1000
    if (step === 'write') await inbox.receive('later', nothing)
    else if (step === 'close') await inbox.close()
    else await datastore.openInbox(options)
    await expect.poll(() => datastore.storedBytes).toBeLessThan(100)
  },
)

test('a relay that marks each id as sent while handling it still stores a full set', async () => {
  const datastore = new WatchedDatastore()
  const config = { maxTrackedMessages: 100 }
  const inbox = await datastore.openInbox(config)
  const ids = numbered(0, 100)
  for (const id of ids) await inbox.receive(id, () => inbox.markSent(id, { durable: true }))
  await inbox.close()
  expect((await datastore.openInbox(config)).stats().totalTracked).toBe(100)
})

test('a longer retention revives nothing, after a restart either', async () => {
  let nowMs = 0
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox({ retentionMs: 1000, now: () => nowMs })
  await inbox.receive('m1', nothing)
  nowMs = 2000
  await inbox.reconfigure({ retentionMs: 9000 })
  const next = await datastore.openInbox({ retentionMs: 9000, now: () => nowMs })
  expect(await next.receive('m1', nothing)).toBe('handled')
})

test('a failed write rejects, remembers nothing, and can be retried', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox()
  datastore.shouldFail = () => true
  await expect(inbox.receive('m1', nothing)).rejects.toThrow(
    'Cannot write to the store: out of order',
  )
  datastore.shouldFail = () => false
  expect(await inbox.receive('m1', nothing)).toBe('handled')
})

test('a rewrite that stops at any write loses nothing', async () => {
  const ids = numbered(0, 10_000)
  for (let writesLeft = 0; writesLeft < 5; writesLeft++) {
    const datastore = new WatchedDatastore()
    const inbox = await datastore.openInbox({ maxTrackedMessages: ids.length })
    await inbox.receiveBatch(ids, nothing)
    let writes = 0
    datastore.shouldFail = () => writes++ >= writesLeft
    await inbox.reconfigure({}).catch(nothing)
    await inbox.close()
    datastore.shouldFail = () => false
    const next = await datastore.openInbox({ maxTrackedMessages: ids.length })
    expect(next.stats().totalTracked).toBe(ids.length)
  }
})

test('an Inbox whose namespace was opened again stops, and overwrites nothing', async () => {
  const datastore = new WatchedDatastore()
  const [earlier, later] = [await datastore.openInbox(), await datastore.openInbox()]
  await later.receive('m1', nothing)
  const before = datastore.records
  await expect(earlier.receive('m2', nothing)).rejects.toMatchObject({ name: 'StoreInUseError' })
  await expect(earlier.receive('m3', refuse)).rejects.toMatchObject({ name: 'StoreInUseError' })
  await earlier.close()
  expect(datastore.records).toEqual(before)
})

test('once the store is found wiped, no further handler runs', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox()
  for (const key of Object.keys(datastore.records)) datastore.delete(new Key(key))
  await expect(inbox.receive('m1', nothing)).rejects.toMatchObject({ name: 'StoreDamagedError' })
  await expect(inbox.receive('m1', refuse)).rejects.toMatchObject({ name: 'StoreDamagedError' })
})

test('with restarts at any time, it answers as a Deduplicator that never stopped', async () => {
  const world = fc.record({
    seed: fc.integer(),
    maxTrackedMessages: fc.integer({ min: 1, max: 30 }),
    retentionMs: fc.constantFrom(20, 200, Infinity),
    expiry: fc.constantFrom('first-seen', 'last-seen'),
  })
  const property = fc.asyncProperty(world, async ({ seed, ...config }) => {
    const random = seededRandom(seed)
    let nowMs = 0
    const options = { ...config, now: () => nowMs }
    const model = new Deduplicator(options)
    const datastore = new WatchedDatastore()
    let inbox = await datastore.openInbox(options)
    for (let step = 0; step < 700; step++) {
      nowMs += Math.floor(random() * 3)
      const id = `m${Math.floor(random() ** 2 * 40)}`
      const action = random()
      if (action < 0.02) await inbox.close()
      if (action < 0.04) inbox = await datastore.openInbox(options)
      if (action > 0.9 && !model.isDuplicate(id)) {
        await expect(inbox.receive(id, refuse)).rejects.toThrow('refused')
        continue
      }
      expect(await inbox.receive(id, nothing)).toBe(model.markSeen(id) ? 'handled' : 'duplicate')
      // Lets tidying end, which a killed process would not go on with.
      await new Promise(setImmediate)
    }
  })
  await fc.assert(property, { seed: 1, numRuns: 40, endOnFailure: true })
})

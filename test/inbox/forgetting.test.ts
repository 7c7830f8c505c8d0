import { cpSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { NO_CAP, SeenSet } from '../../packages/core/src/dedup/seen-set.js'
import { Inbox } from '../../packages/core/src/index.js'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { openLevelDatastore } from '../../src/stores/level/index.js'
import { seededRandom } from '../support/random.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { nothing, numbered, refuse } from './contract.js'
import { WatchedDatastore } from './watched-datastore.js'

const HOUR_MS = 3_600_000
const TODAY_MS = 1_800_000_000_000
const full = { name: 'InboxFullError' }

test('a store opened without options keeps all that its cap allowed', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox({ maxTrackedMessages: 1_000_000 })
  for (const first of [0, 100_000, 200_000])
    await inbox.receiveBatch(numbered(first, 100_000), nothing)
  await (await datastore.openInbox()).close()
  expect((await datastore.openInbox()).stats().totalTracked).toBe(300_000)
})

test('a lower cap given at open counts what it drops, once', async () => {
  const datastore = new WatchedDatastore()
  await (await datastore.openInbox()).receiveBatch(numbered(0, 10), nothing)
  const inbox = await datastore.openInbox({ maxTrackedMessages: 3 })
  expect(inbox.evictedLive).toBe(7)
  expect(await inbox.receiveBatch(numbered(7, 3), refuse)).toEqual(Array(3).fill('duplicate'))
  expect((await datastore.openInbox()).evictedLive).toBe(0)
})

test('defaults give way to what is stored, and that to what is given', async () => {
  const datastore = new WatchedDatastore()
  const retentionOf = async (options) => (await datastore.openInbox(options)).settings.retentionMs
  expect(await retentionOf({ defaults: { retentionMs: 5 } })).toBe(5)
  expect(await retentionOf({ defaults: { retentionMs: 6 } })).toBe(5)
  expect(await retentionOf({ defaults: { retentionMs: 6 }, retentionMs: 7 })).toBe(7)
})

describe.each([
  ['in memory', (options) => Inbox.open(options)],
  ['on a datastore', (options) => new WatchedDatastore().openInbox(options)],
])('with no cap, %s', (_, open) => {
  test('no live id is forgotten', async () => {
    const inbox = await open({})
    await inbox.receiveBatch(numbered(0, 110_000), nothing)
    expect(inbox.stats()).toMatchObject({ totalTracked: 110_000, evictedLive: 0 })
    expect(inbox.settings).toMatchObject({ maxTrackedMessages: null, retentionMs: HOUR_MS })
  })

  test('a full Inbox refuses before the handler, answers duplicates, and recovers', async () => {
    let nowMs = 0
    const inbox = await open({ maxMemoryBytes: 300_000, now: () => nowMs })
    await inbox.receiveBatch(numbered(0, 1000), nothing)
    nowMs = HOUR_MS / 2
    const handler = vi.fn()
    const ids = numbered(1000, 10_000)
    const results = await Promise.allSettled(ids.map((id) => inbox.receive(id, handler)))
    const handled = results.filter(({ value }) => value === 'handled').length
    expect(handled).toBeGreaterThan(1000)
    expect(handler).toHaveBeenCalledTimes(handled)
    expect(results.at(-1).reason).toMatchObject(full)
    expect(inbox.stats()).toMatchObject({ totalTracked: 1000 + handled, evictedLive: 0 })
    await expect(inbox.receiveBatch(numbered(0, 11_000), refuse)).rejects.toMatchObject(full)
    expect(await inbox.receiveBatch(numbered(0, 2), refuse)).toEqual(['duplicate', 'duplicate'])
    nowMs = HOUR_MS
    expect(new Set(await inbox.receiveBatch(ids.slice(-500), nothing))).toEqual(
      new Set(['handled']),
    )
    await inbox.reconfigure({ maxMemoryBytes: 3_000_000 })
    expect(await inbox.receiveBatch(ids, nothing)).toContain('handled')
  })

  test('expired ids make room before the set grows', async () => {
    let nowMs = 0
    const inbox = await open({ retentionMs: 10, now: () => nowMs })
    for (; nowMs < 200; nowMs++) await inbox.receiveBatch(numbered(100 * nowMs, 100), nothing)
    expect(inbox.stats().totalTracked).toBeLessThanOrEqual(2048)
  })
})

test('a store above the memory limit opens whole, and takes no more', async () => {
  const datastore = new WatchedDatastore()
  await (await datastore.openInbox()).receiveBatch(numbered(0, 5000), nothing)
  const inbox = await datastore.openInbox({ maxMemoryBytes: 10_000 })
  expect(inbox.stats()).toMatchObject({ totalTracked: 5000, capacityUsedPercent: 100 })
  await expect(inbox.receive('new', refuse)).rejects.toMatchObject(full)
})

test.each([
  [16, 16],
  [1, 200],
  [1000, 1000],
])('ids of %i to %i bytes fill over half of the limit, and stay within it', (least, most) => {
  const [limit, random] = [8 * 2 ** 20, seededRandom(1)]
  const seen = new SeenSet({ maxTrackedMessages: NO_CAP })
  for (let count = 0; seen.hasRoomFor(1, most, limit); count++) {
    seen.markSeen(`${count}`.padEnd(least + random() * (most - least), '.'))
  }
  expect(seen.estimatedMemoryBytes() / limit).toBeGreaterThan(0.5)
  expect(seen.estimatedMemoryBytes() / limit).toBeLessThanOrEqual(1)
})

test.each([
  [300 * 2 ** 20, 100 * 2 ** 20],
  [2 ** 40, 2 ** 30],
])('in a container of %i bytes the limit is %i, and a cap lifts it', async (allowed, limit) => {
  const spy = vi.spyOn(process, 'constrainedMemory').mockReturnValue(allowed)
  onTestFinished(() => spy.mockRestore())
  vi.resetModules()
  const { Inbox } = await import('../../packages/core/src/inbox/inbox.js')
  expect((await Inbox.open()).settings.maxMemoryBytes).toBe(limit)
  expect((await Inbox.open({ maxTrackedMessages: 5 })).settings.maxMemoryBytes).toBe(Infinity)
})

describe.each(['first-seen', 'last-seen'])('a clock that boots in 1970 (%s)', (expiry) => {
  async function bootBehind() {
    const clock = { nowMs: TODAY_MS }
    const datastore = new WatchedDatastore()
    const open = () => datastore.openInbox({ expiry, now: () => clock.nowMs })
    await (await open()).receive('before', nothing)
    clock.nowMs = 5000
    return { clock, open, inbox: await open() }
  }
  const both = (inbox) => inbox.receiveBatch(['before', 'during'], refuse)

  test('costs no stored id, after the next restart either', async () => {
    const { clock, open, inbox } = await bootBehind()
    clock.nowMs = TODAY_MS + 60_000
    expect(await inbox.receive('before', refuse)).toBe('duplicate')
    await inbox.close()
    expect(await (await open()).receive('before', refuse)).toBe('duplicate')
  })

  test.each(['in the run', 'by a restart', 'after a second such boot'])(
    'costs no id handled meanwhile, if it is corrected %s',
    async (when) => {
      let { clock, open, inbox } = await bootBehind()
      await inbox.receiveBatch(['before', 'during'], nothing)
      if (when === 'after a second such boot') {
        clock.nowMs = 1000
        await (await open()).receive('other', nothing)
      }
      clock.nowMs = TODAY_MS + 60_000
      if (when !== 'in the run') inbox = await open()
      await inbox.receive('after', nothing)
      expect(await both(inbox)).toEqual(['duplicate', 'duplicate'])
      expect(await both(await open())).toEqual(['duplicate', 'duplicate'])
      clock.nowMs += HOUR_MS
      expect((await open()).stats().totalTracked).toBe(0)
    },
  )
})

test.each(['in the run', 'between runs'])(
  'ids of a new store that were stamped in 1970 stay when the clock is set %s',
  async (when) => {
    let nowMs = 5000
    const datastore = new WatchedDatastore()
    const open = () => datastore.openInbox({ now: () => nowMs })
    const inbox = await open()
    await inbox.receive('m1', nothing)
    nowMs = TODAY_MS
    if (when === 'in the run') expect(await inbox.has('m1')).toBe(true)
    expect(await (await open()).has('m1')).toBe(true)
    nowMs += HOUR_MS - 1
    expect(await (await open()).has('m1')).toBe(true)
    nowMs += 1
    expect(await (await open()).has('m1')).toBe(false)
  },
)

test('ids go on expiring after one was stamped far ahead', async () => {
  let nowMs = 2 * TODAY_MS
  const datastore = new WatchedDatastore()
  await (await datastore.openInbox({ now: () => nowMs })).receive('ahead', nothing)
  nowMs = TODAY_MS
  const inbox = await datastore.openInbox({ now: () => nowMs })
  for (let round = 0; round < 50; round++, nowMs += HOUR_MS) {
    expect(await inbox.receiveBatch(numbered(0, 100), nothing)).not.toContain('duplicate')
  }
  expect(datastore.storedBytes).toBeLessThan(10_000)
})

test('a large set that was written one id at a time loses only what expired', async () => {
  let nowMs = 0
  const datastore = new WatchedDatastore()
  const options = { retentionMs: 5000, now: () => nowMs }
  const inbox = await datastore.openInbox(options)
  for (; nowMs < 12_000; nowMs++) await inbox.receive(`${nowMs}`, nothing)
  await inbox.close()
  expect(Object.keys(datastore.records).length).toBeLessThan(5050)
  expect((await datastore.openInbox(options)).stats().totalTracked).toBe(4999)
})

describe('a LevelDB folder that is deleted while open', () => {
  const gone = { name: 'StoreDamagedError', message: expect.stringContaining('was deleted') }
  async function openAndDelete() {
    const [folder, copy] = ['seen', 'copy'].map((name) => join(temporaryFolder(), name))
    const datastore = await openLevelDatastore(folder)
    const inbox = await Inbox.open({ store: datastoreStore(datastore) })
    await inbox.receive('m1', nothing)
    cpSync(folder, copy, { recursive: true })
    rmSync(folder, { recursive: true })
    return { folder, copy, datastore, inbox }
  }

  test('fails the next write, and no further handler runs', async () => {
    const { datastore, inbox } = await openAndDelete()
    await expect(inbox.receive('m2', nothing)).rejects.toMatchObject(gone)
    await expect(inbox.receive('m3', refuse)).rejects.toMatchObject(gone)
    await expect(datastore.batch().commit()).rejects.toMatchObject(gone)
    await expect(datastore.close()).rejects.toMatchObject(gone)
  })

  test('fails the close, even if a copy has taken its place', async () => {
    const { folder, copy, datastore, inbox } = await openAndDelete()
    cpSync(copy, folder, { recursive: true })
    await inbox.close()
    await expect(datastore.close()).rejects.toMatchObject(gone)
    await (await openLevelDatastore(folder)).close()
  })
})

import os from 'node:os'
import { setImmediate } from 'node:timers/promises'
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest'
import { Deduplicator, Inbox } from '../../packages/core/src/index.js'
import { nothing } from './contract.js'
import { WatchedDatastore } from './watched-datastore.js'

const MINUTE_MS = 60_000
const TODAY_MS = 1_800_000_000_000

const clocks = { wallMs: 0, steadyMs: 0, upMs: 0 }
const advance = (ms, ...names) => {
  for (const name of names) clocks[name] += ms
}
const pass = (ms) => advance(ms, 'wallMs', 'steadyMs', 'upMs')
const suspend = (ms) => advance(ms, 'wallMs', 'upMs')
const setForward = (ms) => advance(ms, 'wallMs')

beforeEach(() => {
  clocks.wallMs = 5000
  vi.spyOn(Date, 'now').mockImplementation(() => clocks.wallMs)
  vi.spyOn(performance, 'now').mockImplementation(() => clocks.steadyMs)
  vi.spyOn(os, 'uptime').mockImplementation(() => clocks.upMs / 1000)
})
afterEach(() => void vi.restoreAllMocks())

describe.each([
  ['in memory', () => Inbox.open()],
  ['on an empty datastore', () => new WatchedDatastore().openInbox()],
])('%s', (_, open) => {
  test('ids keep their age when the clock is set forward', async () => {
    const inbox = await open()
    await inbox.once('m1', () => 1)
    await inbox.markSent('mine')
    pass(20 * MINUTE_MS)
    setForward(TODAY_MS)
    pass(39 * MINUTE_MS)
    expect([await inbox.once('m1', nothing), await inbox.has('mine')]).toEqual([1, true])
    pass(MINUTE_MS)
    expect([await inbox.has('m1'), await inbox.has('mine')]).toEqual([false, false])
  })

  test('a suspend is time passing', async () => {
    const inbox = await open()
    await inbox.receive('m1', nothing)
    suspend(60 * MINUTE_MS)
    expect(await inbox.has('m1')).toBe(false)
  })
})

test.each([
  ['a duplicate', (inbox) => inbox.receive('m1', nothing).then(() => setImmediate())],
  ['a write', (inbox) => inbox.receive('m2', nothing)],
  ['close', (inbox) => inbox.close()],
])('the corrected times are stored at %s', async (_, act) => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox()
  await inbox.receive('m1', nothing)
  setForward(TODAY_MS)
  await act(inbox)
  const next = await datastore.openInbox()
  expect(await next.has('m1')).toBe(true)
  pass(60 * MINUTE_MS)
  expect(await next.has('m1')).toBe(false)
})

test('a clock that was behind the stored ids is not corrected for twice', async () => {
  const datastore = new WatchedDatastore()
  clocks.wallMs = TODAY_MS
  await (await datastore.openInbox()).receive('before', nothing)
  clocks.wallMs = 5000
  const inbox = await datastore.openInbox()
  await inbox.receive('during', nothing)
  setForward(TODAY_MS)
  expect([await inbox.has('before'), await inbox.has('during')]).toEqual([true, true])
  pass(60 * MINUTE_MS)
  expect([await inbox.has('before'), await inbox.has('during')]).toEqual([false, false])
})

test('a step that leaves the clock behind is stored too', async () => {
  const datastore = new WatchedDatastore()
  const inbox = await datastore.openInbox()
  await inbox.receive('m1', nothing)
  setForward(TODAY_MS / 2)
  await inbox.receive('m2', nothing)
  expect(await (await datastore.openInbox()).has('m1')).toBe(true)
})

test('Bloom mode keeps its ids when the clock is set forward', () => {
  const seen = new Deduplicator({ mode: 'bloom', retentionMs: 60 * MINUTE_MS })
  seen.markSeen('m1')
  setForward(TODAY_MS)
  pass(59 * MINUTE_MS)
  expect(seen.markSeen('m1')).toBe(false)
  pass(MINUTE_MS)
  expect(seen.markSeen('m1')).toBe(true)
})

test('a Deduplicator keeps its ids, imported ones too, when the clock is set forward', () => {
  const seen = new Deduplicator({ retentionMs: 60 * MINUTE_MS })
  seen.importSeen([{ id: 'saved', seenAtMs: TODAY_MS }])
  seen.markSeen('m1')
  setForward(TODAY_MS)
  pass(59 * MINUTE_MS)
  expect([seen.isDuplicate('saved'), seen.isDuplicate('m1')]).toEqual([true, true])
  pass(MINUTE_MS)
  expect([seen.isDuplicate('saved'), seen.isDuplicate('m1')]).toEqual([false, false])
})

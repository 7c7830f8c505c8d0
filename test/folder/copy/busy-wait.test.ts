import { readFileSync } from 'node:fs'
import { MemoryDatastore } from 'datastore-core/memory'
import { Key } from 'interface-datastore'
import { expect, onTestFinished, test, vi } from 'vitest'
import { VersionRuns } from '../../../src/apps/mirror/version-runs.js'

const MINUTE = 60_000
const pass = (minutes) => vi.advanceTimersByTimeAsync(minutes * MINUTE)

function useVirtualTime() {
  vi.useFakeTimers({ now: 1_700_000_000_000 })
  onTestFinished(() => void vi.useRealTimers())
}

/** A running mirror's runs, and the way to place a version as its updater does. */
async function startRuns(store = new MemoryDatastore()) {
  const [ran, waits] = [[], []]
  const origin = { isUp: true }
  const stopping = new AbortController()
  const { signal } = stopping
  const runs = await VersionRuns.open({
    folder: '/site',
    store,
    setup: '',
    staleAfterMs: 10 * MINUTE,
    signal,
    onVersion: ({ root }) => ran.push(root),
    emit: (event) => event.type === 'run-waiting' && waits.push(event.paths),
    isOriginUp: async () => origin.isUp,
  })
  runs.start()
  async function place(root, busy = [], isIdle = false) {
    const version = { root, path: [], name: 'site' } as never
    await runs.beforeSwap(version, isIdle, signal)
    await runs.noteBusy(version, busy)
    runs.placed(version)
    await runs.idle()
  }
  return { runs, origin, ran, waits, place, store, stop: () => stopping.abort() }
}

test('a run waits for the busy files of a release, says so once, and begins when they come', async () => {
  useVirtualTime()
  const { runs, ran, waits, place } = await startRuns()
  await place('half', ['app.js'])
  await pass(9)
  await place('more', ['app.js'])
  expect(runs.status()).toMatchObject({
    state: 'waiting',
    waitsFor: { count: 1, paths: ['app.js'], leftMs: MINUTE },
  })
  await place('whole')
  expect([ran, waits]).toEqual([['whole'], [['app.js']]])
  await pass(60)
  expect([ran, runs.status().waitsFor]).toEqual([['whole'], undefined])
})

test('a file that stays busy delays runs only for its first ten minutes, and again once it has come', async () => {
  useVirtualTime()
  const { runs, ran, place } = await startRuns()
  await place('1')
  await place('idle', ['out.txt'], true)
  await pass(6)
  await place('2', ['out.txt'])
  await pass(3)
  expect(ran).toEqual(['1'])
  await pass(1)
  await place('3', ['out.txt'])
  expect(ran).toEqual(['1', '2', '3'])
  await place('half', ['app.js', 'out.txt'])
  expect(runs.status().waitsFor).toEqual({ count: 1, paths: ['app.js'], leftMs: 10 * MINUTE })
  await place('4')
  await place('5', ['out.txt'])
  expect(ran).toEqual(['1', '2', '3', '4'])
})

test('with the origin away the wait begins anew, since the file may be whole there', async () => {
  useVirtualTime()
  const { runs, origin, ran, place } = await startRuns()
  origin.isUp = false
  await place('half', ['app.js'])
  await pass(61)
  expect([ran, runs.status().waitsFor.leftMs]).toEqual([[], 9 * MINUTE])
  origin.isUp = true
  await pass(8)
  expect(ran).toEqual([])
  await pass(1)
  expect(ran).toEqual(['half'])
})

test('a file that the origin was seen to outlast needs no origin again, after a restart too', async () => {
  useVirtualTime()
  const first = await startRuns()
  await first.place('1', ['out.txt'])
  await pass(10)
  first.stop()
  const { runs, origin, ran, place } = await startRuns(first.store)
  origin.isUp = false
  await place('2', ['out.txt'])
  await place('half', ['app.js', 'out.txt'])
  await pass(61)
  expect([first.ran, ran, runs.status().waitsFor.paths]).toEqual([['1'], ['2'], ['app.js']])
})

test('versions vouch for an origin that cannot be reached, but one that comes late does not', async () => {
  useVirtualTime()
  const { origin, ran, place } = await startRuns()
  origin.isUp = false
  await place('1', ['out.txt'])
  await pass(61)
  await place('late', ['out.txt'])
  await place('late', ['out.txt'])
  await pass(61)
  expect(ran).toEqual([])
  await place('3', ['out.txt'])
  await place('4', ['out.txt'])
  expect(ran).toEqual(['3', '4'])
})

test('files that are busy in turn delay each run for ten minutes at most', async () => {
  useVirtualTime()
  const { ran, place } = await startRuns()
  for (let upload = 0; upload < 7; upload++) {
    await place(`${upload}`, [`upload ${upload}`])
    await pass(4)
  }
  expect(ran).toEqual(['2', '5'])
})

test('a stop ends the wait, and a restart takes it up where it was', async () => {
  useVirtualTime()
  const first = await startRuns()
  await first.place('1', ['out.txt'])
  first.stop()
  await pass(7)
  const second = await startRuns(first.store)
  await second.place('1', ['out.txt'])
  expect(second.ran).toEqual([])
  await pass(3)
  expect([first.ran, second.ran]).toEqual([[], ['1']])
})

test('a stored wait is read, and a clock that was set back does not lengthen it', async () => {
  useVirtualTime()
  const fixture = new URL('../../fixtures/mirror-busy-v1/record.json', import.meta.url)
  const store = new MemoryDatastore()
  await store.put(new Key('/mirror/busy'), readFileSync(fixture))
  await pass(4)
  const { runs, place } = await startRuns(store)
  await place('1', ['out.txt'])
  expect(runs.status().waitsFor.leftMs).toBe(6 * MINUTE)
  vi.setSystemTime(1_600_000_000_000)
  await place('2', ['out.txt'])
  expect(runs.status().waitsFor.leftMs).toBe(10 * MINUTE)
})

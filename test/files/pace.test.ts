import { expect, onTestFinished, test, vi } from 'vitest'
import { HolderSearch } from '../../src/files/sync/holder-search.js'
import { describeProgress, ProgressMeter } from '../../src/files/sync/progress.js'

/** A fetcher as its readers see it, on a clock that the test sets. */
function setUp() {
  const clock = { nowMs: 0 }
  const spy = vi.spyOn(performance, 'now').mockImplementation(() => clock.nowMs)
  onTestFinished(() => spy.mockRestore())
  const fetcher = {
    fetched: { blocks: 0, bytes: 0, reusedBytes: 0, lastAtMs: 0 },
    wants: { wanted: 1, missing: 0, outstanding: () => [] },
    holders: 2,
  }
  return { clock, fetcher }
}

test('progress has the rate and the time left, and a suspended process is no stall', () => {
  const { clock, fetcher } = setUp()
  const progress = { isListed: true, files: 3, wholeFiles: 1, bytes: 100e6, writtenBytes: 10e6 }
  const meter = new ProgressMeter({ progress }, fetcher)
  meter.sample()
  clock.nowMs = 2_000
  fetcher.fetched = { blocks: 10, bytes: 10e6, reusedBytes: 0, lastAtMs: 2_000 }
  expect(describeProgress(meter.sample())).toBe(
    '10 MB of 100 MB, 5 MB/s, 18 s left; 1 of 3 files, from 2 holders',
  )
  clock.nowMs = 6_000
  expect(describeProgress(meter.sample())).toContain('no block for 4 s')
  clock.nowMs = 600_000
  expect(meter.sample().stalledMs).toBe(0)
})

test('a version is not stuck for the time in which it was built from the disk', async () => {
  const { clock, fetcher } = setUp()
  const ending = new AbortController()
  onTestFinished(() => ending.abort())
  const search = new HolderSearch({ fetcher, named: [], signal: ending.signal })
  clock.nowMs = 60_000
  fetcher.wants.wanted = 0
  void search.run()
  fetcher.wants.wanted = 1
  expect(search.isStuck).toBe(false)
  clock.nowMs = 64_000
  expect(search.isStuck).toBe(true)
})

test('a version is not given up for one missing block while others are being asked for', () => {
  const { clock, fetcher } = setUp()
  const search = new HolderSearch({ fetcher, named: [] })
  // A large folder takes this long to list from the disk, with no block coming.
  clock.nowMs = 10_000
  Object.assign(fetcher.wants, { wanted: 4_096, missing: 1 })
  expect(search.isFruitless).toBe(false)
  fetcher.wants.missing = 4_096
  expect(search.isFruitless).toBe(true)
})

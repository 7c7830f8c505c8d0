import { runInNewContext } from 'node:vm'
import { describe, expect, test, vi } from 'vitest'
import { SeenSet } from '../../packages/core/src/dedup/seen-set.js'
import { Deduplicator } from '../../packages/core/src/index.js'
import { seededRandom } from '../support/random.js'

test('an export survives JSON, byte ids too', () => {
  const [before, after] = [new Deduplicator(), new Deduplicator()]
  before.markSeenBatch(['{"0":1}', '\ud800', Uint8Array.of(0, 255), Buffer.alloc(1024, 7)])
  expect(after.importSeen(JSON.parse(JSON.stringify(before.exportSeen())))).toBe(4)
  expect(after.exportSeen()).toEqual(before.exportSeen())
  for (const id of [{}, { 0: 256 }, { 1: 7 }, { 0: '7' }]) {
    expect(() => after.importSeen([{ id, seenAtMs: 0 }])).toThrow('id must be')
  }
})

describe.each(['exact', 'bloom'])('%s mode', (mode) => {
  test('a string, its bytes and its wide twin are three ids', () => {
    const seen = new Deduplicator({ mode })
    const ids = ['ab', Uint8Array.of(97, 98), '\u6261']
    expect([...ids, ...ids].map((id) => seen.markSeen(id))).toEqual([
      true,
      true,
      true,
      false,
      false,
      false,
    ])
    expect([seen.isExact(), seen.isBloomFilterMode()]).toEqual([mode === 'exact', mode === 'bloom'])
  })

  test('a Buffer, a view and an array from another realm are the same id', () => {
    const seen = new Deduplicator({ mode })
    seen.markSeen(Buffer.from([1, 2, 3]))
    expect(seen.isDuplicate(Uint8Array.of(0, 1, 2, 3, 4).subarray(1, 4))).toBe(true)
    expect(seen.isDuplicate(runInNewContext('Uint8Array.of(1, 2, 3)'))).toBe(true)
  })

  test.each([
    ['', RangeError],
    ['x'.repeat(1025), RangeError],
    [new Uint8Array(0), RangeError],
    [new Uint8Array(1025), RangeError],
    [7, TypeError],
    [null, TypeError],
    [[1], TypeError],
    [Uint16Array.of(1), TypeError],
  ])('bad id %# is refused by every method', (id, kind) => {
    const seen = new Deduplicator({ mode })
    for (const method of [
      'isDuplicate',
      'isTracked',
      'isDuplicateMut',
      'markSeen',
      'markSeenLocal',
      'unmarkSeen',
    ]) {
      expect(() => seen[method](id)).toThrow(kind)
      expect(() => seen[method](id)).toThrow(/^id /)
    }
    expect(() =>
      seen.importSeen([
        { id: 'good', seenAtMs: Date.now() },
        { id, seenAtMs: 0 },
      ]),
    ).toThrow(kind)
    expect(() => seen.markSeenBatch(['good', id])).toThrow(kind)
    expect(seen.trackedCount()).toBe(0)
  })

  test.each([
    [{ mode: 'fuzzy' }, RangeError],
    [{ expiry: 1 }, TypeError],
    [{ maxTrackedMessages: 0 }, RangeError],
    [{ maxTrackedMessages: 1.5 }, RangeError],
    [{ maxTrackedMessages: '5' }, TypeError],
    [{ retentionMs: 0 }, RangeError],
    [{ retentionMs: Number.NaN }, RangeError],
    [{ retentionMs: null }, TypeError],
    [{ falsePositiveRate: 1 }, RangeError],
    [{ ttl: 5 }, TypeError],
    [{ now: 5 }, TypeError],
    [{ maxTrackedMessages: 1e12, mode: 'bloom' }, RangeError],
  ])('%o is refused by name, and changes nothing', (config, kind) => {
    const seen = new Deduplicator({ mode })
    seen.markSeen('a')
    for (const act of [
      () => new Deduplicator({ mode, ...config }),
      () => seen.reconfigure(config),
    ]) {
      expect(act).toThrow(kind)
      expect(act).toThrow(Object.keys(config)[0])
    }
    expect([seen.isDuplicate('a'), seen.stats().mode]).toEqual([true, mode])
  })

  test('an undefined setting is an omitted one, and a new mode starts empty', () => {
    const seen = new Deduplicator({ mode, retentionMs: undefined, now: undefined })
    seen.markSeen('a')
    seen.reconfigure({ mode: undefined, maxTrackedMessages: undefined })
    expect(seen.isDuplicate('a')).toBe(true)
    seen.reconfigure({ mode: mode === 'exact' ? 'bloom' : 'exact' })
    expect([seen.isDuplicate('a'), seen.trackedCount()]).toEqual([false, 0])
  })

  test('the default clock is read at every call', ({ onTestFinished }) => {
    vi.useFakeTimers()
    onTestFinished(() => vi.useRealTimers())
    const seen = new Deduplicator({ mode })
    seen.markSeen('a')
    vi.advanceTimersByTime(3_599_999)
    expect(seen.markSeen('a')).toBe(false)
    vi.advanceTimersByTime(1)
    expect(seen.markSeen('a')).toBe(true)
  })

  test('a clock that gives no number is refused', () => {
    expect(() => new Deduplicator({ mode, now: () => Number.NaN }).markSeen('a')).toThrow(/^now /)
  })

  test.each([
    ['last-seen', 1],
    ['first-seen', 5],
  ])('a copy every 50 s for 600 s, kept 120 s from %s, is new %i times', (expiry, times) => {
    let nowMs = 0
    const seen = new Deduplicator({ mode, expiry, retentionMs: 120_000, now: () => nowMs })
    let handled = 0
    for (; nowMs <= 600_000; nowMs += 50_000) if (seen.markSeen('m')) handled++
    expect(handled).toBe(times)
  })

  test('marking ranges of a buffer is marking each in turn', () => {
    const random = seededRandom(1)
    const bytes = new Uint8Array(4000).map(() => random() * 3)
    const starts = new Uint32Array(1000).map(() => random() * 3900)
    const ends = starts.map((start) => start + 1 + random() * 9)
    const [batched, single] = [0, 1].map(() => new SeenSet({ mode }))
    for (let pass = 0; pass < 2; pass++) {
      const fresh = new Uint8Array(999)
      batched.markRanges(bytes, starts, ends, 999, fresh)
      expect(fresh).toEqual(
        fresh.map((_, at) => single.markSeen(bytes.subarray(starts[at], ends[at]))),
      )
      expect(batched.isDuplicate(bytes.subarray(starts[5], ends[5]))).toBe(true)
      batched.clear()
      single.clear()
    }
  })
})

describe('exact mode', () => {
  test('the 101st live id in a set of 100 is counted as an early eviction, for good', () => {
    const seen = new Deduplicator({ maxTrackedMessages: 100 })
    for (let at = 0; at <= 100; at++) seen.markSeen(`m${at}`)
    expect([seen.isDuplicate('m0'), seen.isDuplicate('m1')]).toEqual([false, true])
    expect(seen.stats()).toMatchObject({
      totalTracked: 100,
      evictedLive: 1,
      capacityUsedPercent: 100,
    })
    seen.clear()
    seen.reconfigure({ mode: 'bloom' })
    expect(seen.stats().evictedLive).toBe(1)
  })

  test('bytes are copied in and out', () => {
    const seen = new Deduplicator()
    const id = Uint8Array.of(1, 2)
    seen.markSeen(id)
    id.fill(0)
    seen.exportSeen()[0].id.fill(9)
    expect(seen.exportSeen()[0].id).toEqual(Uint8Array.of(1, 2))
  })

  test.each([null, { id: 'b' }, { id: 'b', seenAtMs: Infinity }])(
    'the entry %o spoils an import',
    (entry) => {
      const seen = new Deduplicator()
      expect(() => seen.importSeen([{ id: 'a', seenAtMs: Date.now() }, entry])).toThrow(/seenAtMs/)
      expect(seen.trackedCount()).toBe(0)
    },
  )

  test('a huge cap costs nothing until it is used', () => {
    const seen = new Deduplicator({ maxTrackedMessages: Number.MAX_SAFE_INTEGER })
    seen.markSeen('a')
    expect(seen.estimatedMemoryBytes()).toBeLessThan(16_384)
  })

  test('among 300,000 ids, some of which share a 32-bit hash, none is mistaken', () => {
    const seen = new Deduplicator({ maxTrackedMessages: 300_000 })
    let fresh = 0
    for (let at = 0; at < 600_000; at++) if (seen.markSeen(`id-${at % 300_000}`)) fresh++
    expect([fresh, seen.trackedCount()]).toEqual([300_000, 300_000])
  })

  test('a clean-up after a burst gives the memory back, and keeps the live ids', () => {
    let nowMs = 0
    const seen = new Deduplicator({ retentionMs: 10, now: () => nowMs })
    seen.markSeenBatch(Array.from({ length: 50_000 }, (_, at) => `burst-${at}`))
    nowMs = 10
    seen.markSeen('late')
    expect(seen.cleanupExpired()).toBe(50_000)
    expect(seen.estimatedMemoryBytes()).toBeLessThan(16_384)
    expect(seen.markSeenBatch(['late', 'next', 'next'])).toEqual([false, true, false])
  })

  test('memory stays flat under ids of ever-changing lengths', () => {
    const random = seededRandom(2)
    const seen = new Deduplicator({ maxTrackedMessages: 5000 })
    const sizes = [200, 20, 200, 20, 200].map((longest, phase) => {
      for (let at = 0; at < 30_000; at++) seen.markSeen(`${phase}-${at}`.padEnd(random() * longest))
      return seen.estimatedMemoryBytes()
    })
    expect(sizes[4]).toBeLessThan(sizes[0] * 1.05)
    expect(sizes[3]).toBeLessThan(sizes[0] * 0.6)
  })
})

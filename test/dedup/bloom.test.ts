import assert from 'node:assert/strict'
import { expect, test } from 'vitest'
import { Deduplicator } from '../../packages/core/src/index.js'
import { seededRandom } from '../support/random.js'

const RETENTION_MS = 1000

/** At this rate, a test of a million answers sees a false positive once in a thousand runs. */
function nearlyExact(config = {}) {
  const clock = { nowMs: 0 }
  const seen = new Deduplicator({
    mode: 'bloom',
    falsePositiveRate: 1e-9,
    retentionMs: RETENTION_MS,
    now: () => clock.nowMs,
    ...config,
  })
  return { seen, clock }
}

test.each(['first-seen', 'last-seen'])('%s: bursts and lulls break neither promise', (expiry) => {
  for (let seed = 0; seed < 60; seed++) {
    const random = seededRandom(seed)
    const cap = [1, 7, 30, 60][seed % 4]
    const stepsBack = seed % 3 === 0
    const { seen, clock } = nearlyExact({ maxTrackedMessages: cap, expiry })
    const marks = new Map()
    let newer = 0
    for (let step = 0; step < 2000; step++) {
      if (random() < 0.04)
        clock.nowMs += [1, 250, 499, 500, stepsBack ? -700 : 1500][Math.floor(random() * 5)]
      const id = `${Math.floor(random() * 4 * cap)}`
      const mark = marks.get(id)
      const isHit = seen.isDuplicate(id)
      if (mark && clock.nowMs < mark.atMs + RETENTION_MS && !mark.hasExpired) {
        if (newer - mark.newer < cap) assert(isHit, `forgotten early, seed ${seed}`)
      }
      if (!mark || (!stepsBack && clock.nowMs - mark.atMs >= 1.5 * RETENTION_MS)) {
        assert(!isHit, `kept too long, seed ${seed}`)
      }
      assert.equal(seen.markSeen(id), !isHit)
      if (!isHit || expiry === 'last-seen') marks.set(id, { atMs: clock.nowMs, newer: ++newer })
      for (const other of marks.values())
        other.hasExpired ||= clock.nowMs >= other.atMs + RETENTION_MS
    }
  }
})

test.each([
  [20, 0.01],
  [1000, 0.1],
  [20_000, 0.01],
  [5000, 0.001],
])('with a cap of %i, far overloaded, the rate stays under %d', (cap, rate) => {
  const seen = new Deduplicator({ mode: 'bloom', maxTrackedMessages: cap, falsePositiveRate: rate })
  const bytes = seen.estimatedMemoryBytes()
  const trials = 300_000
  let wrong = 0
  let expected = 0
  for (let at = 0; at < trials; at++) {
    if (at % 100 === 0) {
      const { falsePositiveRate } = seen.stats()
      assert(falsePositiveRate <= rate)
      expected += 100 * falsePositiveRate
    }
    if (!seen.markSeen(`id-${at}`)) wrong++
  }
  expect(wrong / trials).toBeLessThan(rate)
  // A tiny filter's true rate is a little above the usual formula's.
  if (cap >= 1000)
    expect(Math.abs(wrong - expected)).toBeLessThan(5 * Math.sqrt(expected) + 0.03 * expected)
  expect(seen.estimatedMemoryBytes()).toBe(bytes)
  expect(seen.stats().evictedLive).toBe(trials - wrong - seen.trackedCount())
})

test('the rate holds at the worst moment, with every generation full', () => {
  const seen = new Deduplicator({ mode: 'bloom', maxTrackedMessages: 60_000 })
  for (let at = 0; seen.trackedCount() < 80_000; at++) seen.markSeen(`held-${at}`)
  let wrong = 0
  for (let at = 0; at < 400_000; at++) if (seen.isDuplicate(`other-${at}`)) wrong++
  expect(wrong / 400_000).toBeLessThan(0.01)
})

test('a million ids at 1% take at most 20 bits each', () => {
  const seen = new Deduplicator({ mode: 'bloom', maxTrackedMessages: 1_000_000 })
  expect(seen.estimatedMemoryBytes() * 8).toBeLessThan(20_000_000)
})

test('asking forgets in time, and only a mutating call rotates', () => {
  const { seen, clock } = nearlyExact()
  seen.markSeen('a')
  seen.markSeenLocal('a')
  expect(seen.stats()).toMatchObject({ totalTracked: 1, recentTracked: 1 })
  clock.nowMs = 1e9
  expect([seen.isDuplicate('a'), seen.trackedCount()]).toEqual([false, 1])
  expect([seen.isDuplicateMut('a'), seen.trackedCount()]).toEqual([false, 0])
  expect(seen.stats()).toMatchObject({ recentTracked: 0, evictedLive: 0, falsePositiveRate: 0 })
})

test('under last-seen, only a hit in an older generation is inserted again', () => {
  const { seen, clock } = nearlyExact({ expiry: 'last-seen' })
  const counts = [0, 100, 600, 700].map((nowMs) => {
    clock.nowMs = nowMs
    seen.markSeen('a')
    return seen.trackedCount()
  })
  expect(counts).toEqual([1, 1, 2, 2])
})

test('it cannot unmark, export, import or clean up', () => {
  const { seen } = nearlyExact()
  seen.markSeen('a')
  expect([seen.unmarkSeen('a'), seen.isDuplicate('a')]).toEqual([false, true])
  expect(seen.exportSeen()).toEqual([])
  expect([seen.importSeen([{ id: 'b', seenAtMs: 0 }]), seen.cleanupExpired()]).toEqual([0, 0])
})

test('reconfigure keeps the filters unless their size changes, and revives nothing', () => {
  const { seen, clock } = nearlyExact()
  seen.markSeen('old')
  clock.nowMs = 900
  seen.markSeen('new')
  clock.nowMs = 1100
  seen.reconfigure({ retentionMs: Infinity, expiry: 'last-seen' })
  clock.nowMs = 1e9
  expect([seen.isDuplicate('old'), seen.isDuplicate('new')]).toEqual([false, true])
  seen.reconfigure({ maxTrackedMessages: 50 })
  expect(seen.isDuplicate('new')).toBe(false)
})

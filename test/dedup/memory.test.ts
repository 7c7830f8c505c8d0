import { expect, test } from 'vitest'
import { Deduplicator } from '../../packages/core/src/index.js'
import { liveBytes } from '../support/live-bytes.js'

// V8 can hold an earlier case's set for a while, and freeing it would count against the next.
const kept = []

test.each([
  ['ASCII ids', { maxTrackedMessages: 200_000 }, (at) => `${at}`.padEnd(36, '-')],
  ['a part-filled set of wide ids', { maxTrackedMessages: 1e7 }, (at) => `${at}`.padEnd(12, '語')],
  ['ids of mixed lengths', { maxTrackedMessages: 100_000 }, (at) => `${at}`.padEnd(at % 151)],
  ['Bloom mode', { mode: 'bloom', maxTrackedMessages: 4_000_000 }, String],
])('for %s, the estimate is close to real memory', async (_, config, idOf) => {
  const before = await liveBytes()
  const seen = new Deduplicator(config)
  kept.push(seen)
  for (let at = 0; at < 220_000; at++) seen.markSeen(idOf(at))
  const real = (await liveBytes()) - before
  expect(Math.abs(seen.estimatedMemoryBytes() / real - 1)).toBeLessThan(0.15)
})

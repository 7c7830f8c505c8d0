import { LRUCache } from 'lru-cache'

/** The wall clock, since what is remembered of peers is stale after the machine has slept. */
const CLOCK = { now: () => Date.now() }

/** The `most` entries that were last used, each for `maxAgeMs` after it was set. It grows as it fills. */
export function recent<Key extends string, Value extends {}>(
  most: number,
  { maxAgeMs = Infinity, onEviction }: { maxAgeMs?: number; onEviction?(): void } = {},
): LRUCache<Key, Value> {
  return new LRUCache({
    // `max` would take all of its memory at once.
    maxSize: most,
    sizeCalculation: () => 1,
    ...(maxAgeMs < Infinity && { ttl: Math.ceil(maxAgeMs), ttlResolution: 0, perf: CLOCK }),
    ...(onEviction && { dispose: (_value, _key, reason) => reason === 'evict' && onEviction() }),
  })
}

import { NO_CAP, SeenSet } from '@softstate/core/internal'
import { count } from '../runtime/words.js'
import { BATCH_RECORDS, type Batch, FINGERPRINT_BYTES } from './batch.js'
import { outOfRoom, TooManyIdsError } from './errors.js'
import type { Filter, Limits } from './filter.js'

const DEFAULT_BLOOM_IDS = 10_000_000
const BOUNDS = Uint32Array.from({ length: BATCH_RECORDS + 1 }, (_, at) => at * FINGERPRINT_BYTES)

// Both mark before they write, which is safe because a failed write ends the set's life too.

export function exactFilter({
  max = Infinity,
  retentionMs = Infinity,
  maxMemoryBytes,
}: Limits): Filter {
  const isCapped = max !== Infinity
  const seen = new SeenSet({ maxTrackedMessages: isCapped ? max : NO_CAP, retentionMs })
  return {
    async pass(batch, emit) {
      if (
        !isCapped &&
        !seen.hasRoomFor(batch.count, batch.count * FINGERPRINT_BYTES, maxMemoryBytes)
      ) {
        throw outOfRoom(seen.trackedCount(), maxMemoryBytes)
      }
      mark(seen, batch)
      await emit(batch, 0, batch.count)
    },
    exceededCap: () => (seen.evictedLive > 0 ? max : undefined),
  }
}

export function bloomFilter({ max, retentionMs = Infinity }: Limits): Filter {
  const maxTrackedMessages = max ?? DEFAULT_BLOOM_IDS
  const seen = new SeenSet({ mode: 'bloom', maxTrackedMessages, retentionMs })
  return {
    async pass(batch, emit) {
      mark(seen, batch)
      if (max === undefined && seen.evictedLive > 0) {
        throw new TooManyIdsError(
          `The Bloom filter, made for ${count(DEFAULT_BLOOM_IDS)} ids, is full`,
        )
      }
      await emit(batch, 0, batch.count)
    },
    exceededCap: () => (seen.evictedLive > 0 ? max : undefined),
  }
}

function mark(seen: SeenSet, batch: Batch): void {
  seen.markRanges(batch.fingerprints(), BOUNDS, BOUNDS.subarray(1), batch.count, batch.fresh)
}

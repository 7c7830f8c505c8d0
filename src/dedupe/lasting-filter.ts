import type { Filter } from './filter.js'
import { FingerprintSet } from './fingerprint-set.js'

/** In memory, with no cap and no retention. */
export function lastingFilter(maxMemoryBytes: number): Filter {
  const seen = new FingerprintSet()
  return {
    async pass(batch, emit) {
      seen.requireRoomFor(batch.count, maxMemoryBytes)
      // Safe before the write, because a failed one ends the set's life too.
      seen.addAll(batch.fingerprints(), batch.fresh)
      await emit(batch, 0, batch.count)
    },
    exceededCap: () => undefined,
  }
}

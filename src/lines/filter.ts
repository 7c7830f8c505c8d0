import type { DeduplicatorConfig } from '@softstate/core'
import { SeenSet } from '@softstate/core/internal'
import type { Batch } from './batch.js'

/** Writes out the records among `from` up to `to` that the batch marks as fresh. */
export type Emit = (batch: Batch, from: number, to: number) => Promise<void>

/** A seen set that decides which records pass. */
export interface Filter {
  /** Emits each part of the batch once, in order. */
  pass(batch: Batch, emit: Emit, signal: AbortSignal): Promise<void>
  /** Whether the cap has made it forget a live id. */
  hasForgotten(): boolean
  close(): Promise<void>
}

/** It marks before it writes, which is safe because a failed write ends the set's life too. */
export function memoryFilter(config: DeduplicatorConfig): Filter {
  const seen = new SeenSet(config)
  return {
    pass(batch, emit) {
      seen.markRanges(batch.bytes, batch.idStarts, batch.idEnds, batch.count, batch.fresh)
      return emit(batch, 0, batch.count)
    },
    hasForgotten: () => seen.evictedLive > 0,
    close: async () => {},
  }
}

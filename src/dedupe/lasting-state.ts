import type { SeenId, StoreSettings } from '@softstate/core'
import type { Cleanups } from '../runtime/cleanups.js'
import { encodeRanges } from '../stores/datastore/records.js'
import type { SegmentStore } from '../stores/datastore/segment-store.js'
import type { Background } from './background.js'
import { BATCH_RECORDS, Batch } from './batch.js'
import { type Filter, type Limits, MAX_UNRECORDED } from './filter.js'
import { FingerprintSet } from './fingerprint-set.js'

/** A part with room for fewer new records than this is full enough. */
const LEAST_STEP = 64

const SETTINGS: StoreSettings = {
  maxTrackedMessages: null,
  retentionMs: Infinity,
  expiry: 'first-seen',
}

export interface StoringOptions {
  limits: Limits
  /** Its owner waits for it before the clean-up. */
  background: Background
  /** Ends the loading, which changes nothing until it is through. */
  signal: AbortSignal | undefined
}

/**
 * A state folder with no cap and no retention. It writes what an Inbox would, but needs no claims
 * and no journal: the folder's lock keeps others out, and no segment is ever given up. That
 * makes it several times faster than an Inbox.
 *
 * Resolves to undefined, with nothing changed, for a store that needs an Inbox to rewrite or read it.
 */
export async function lastingState(
  segments: SegmentStore,
  { limits, background, signal }: StoringOptions,
  cleanups: Cleanups,
): Promise<Filter | undefined> {
  const seen = new FingerprintSet()
  /** No id is stamped earlier, so a clock that is behind costs none under a later retention. */
  let newestMs = -Infinity
  const restored = new Batch('stored')
  await segments.open()
  for await (const { entries } of segments.read()) {
    signal?.throwIfAborted()
    if (entries.some(({ isForgotten }) => isForgotten)) return undefined
    for (const { seenAtMs } of entries) newestMs = Math.max(newestMs, seenAtMs)
    for (let first = 0; first < entries.length; first += BATCH_RECORDS) {
      restore(seen, restored, entries.slice(first, first + BATCH_RECORDS))
    }
  }
  if (segments.isFragmented) return undefined
  await segments.takeOver(SETTINGS)
  // What a run with a cap or a retention may have left.
  await segments.tidy()
  segments.reclaimGivenUp()
  cleanups.defer(async () => {
    if (segments.failure !== undefined) return
    // Every id is stored already, and the next open does what this could not.
    await segments.writeHead(SETTINGS).catch(() => {})
    segments.reclaimMerged()
  })

  async function store(segment: Uint8Array): Promise<void> {
    await segments.appendEncoded(segment)
    // A failed merge of small segments loses nothing, and is tried again after the next write.
    await segments.tidy().catch(() => {})
  }

  return {
    /** While one part's ids are being stored, the next part is looked up, but not yet written. */
    async pass(batch, emit) {
      seen.requireRoomFor(batch.count, limits.maxMemoryBytes)
      newestMs = Math.max(newestMs, Date.now())
      const { bytes, idStarts: starts, idEnds: ends, fresh: isChosen } = batch
      for (let from = 0, to = 0; from < batch.count; from = to) {
        to = markPart(seen, batch, from)
        // Before the records are written, which moves them over their ids.
        const segment = encodeRanges({ bytes, starts, ends, isChosen, from, to }, newestMs)
        await background.finished()
        await emit(batch, from, to)
        if (segment !== undefined) background.start(store(segment))
      }
    },
  }
}

/** Goes on until about `MAX_UNRECORDED` records were new, and no more. Returns where it ended. */
function markPart(seen: FingerprintSet, batch: Batch, from: number): number {
  const mostIds = seen.size + MAX_UNRECORDED
  let at = from
  while (at < batch.count && mostIds - seen.size >= LEAST_STEP) {
    const end = Math.min(at + mostIds - seen.size, batch.count)
    seen.addAll(batch.fingerprints(at, end), batch.fresh.subarray(at))
    at = end
  }
  return at
}

function restore(seen: FingerprintSet, batch: Batch, entries: SeenId[]): void {
  const ids = entries.map(({ id }) => id).filter((id) => typeof id !== 'string')
  batch.load(ids)
  let at = 0
  for (const { length } of ids) {
    batch.add(at, at + length, at, at + length)
    at += length
  }
  seen.addAll(batch.fingerprints(), batch.fresh)
}

import type { SeenId, StoreSettings } from '@softstate/core'
import { encodeRanges } from '../stores/datastore/records.js'
import type { SegmentStore } from '../stores/datastore/segment-store.js'
import { BATCH_RECORDS, Batch } from './batch.js'
import { type Emit, MAX_UNRECORDED } from './filter.js'
import { FingerprintSet } from './fingerprint-set.js'
import { outOfRoom } from './memory-limit.js'

const SETTINGS: StoreSettings = {
  maxTrackedMessages: null,
  retentionMs: Infinity,
  expiry: 'first-seen',
}

/**
 * A state folder with no cap and no retention. It writes what an Inbox would, but needs no claims
 * and no journal: the folder's lock keeps others out, and no segment is ever given up.
 */
export class LastingState {
  readonly #segments: SegmentStore
  readonly #maxMemoryBytes: number
  readonly #seen = new FingerprintSet()
  /** No id is stamped earlier, so a clock that is behind costs none under a later retention. */
  #newestMs = -Infinity

  constructor(segments: SegmentStore, maxMemoryBytes: number) {
    this.#segments = segments
    this.#maxMemoryBytes = maxMemoryBytes
  }

  async open(signal: AbortSignal | undefined): Promise<void> {
    const segments = this.#segments
    const batch = new Batch('stored')
    await segments.open()
    for await (const { entries } of segments.read()) {
      signal?.throwIfAborted()
      for (let first = 0; first < entries.length; first += BATCH_RECORDS) {
        this.#restore(batch, entries.slice(first, first + BATCH_RECORDS))
      }
    }
    await segments.takeOver(SETTINGS)
    // What a run with a cap or a retention may have left.
    await segments.tidy()
    segments.reclaimGivenUp()
  }

  /** While one part's ids are being stored, the next part is looked up, but not yet written. */
  async pass(batch: Batch, emit: Emit): Promise<void> {
    const seen = this.#seen
    if (!seen.hasRoomFor(batch.count, this.#maxMemoryBytes)) {
      throw outOfRoom(seen.size, this.#maxMemoryBytes)
    }
    this.#newestMs = Math.max(this.#newestMs, Date.now())
    const { bytes, idStarts: starts, idEnds: ends, fresh: isChosen } = batch
    let storing: Promise<void> | undefined
    for (let from = 0; from < batch.count; from += MAX_UNRECORDED) {
      const to = Math.min(from + MAX_UNRECORDED, batch.count)
      seen.addAll(batch.fingerprints(from, to), batch.fresh.subarray(from))
      // Before the records are written, which moves them over their ids.
      const entries = encodeRanges({ bytes, starts, ends, isChosen, from, to }, this.#newestMs)
      await storing
      await emit(batch, from, to)
      if (entries !== undefined) storing = this.#segments.appendEncoded(entries)
    }
    await storing
  }

  async close(): Promise<void> {
    if (this.#segments.failure !== undefined) return
    // Every id is stored already, and the next open does what this could not.
    await this.#segments.writeHead(SETTINGS).catch(() => {})
  }

  #restore(batch: Batch, entries: SeenId[]): void {
    const ids = entries.map(({ id }) => id).filter((id) => typeof id !== 'string')
    batch.load(ids)
    let at = 0
    for (const { length } of ids) {
      batch.add(at, at + length, at, at + length)
      at += length
    }
    this.#seen.addAll(batch.fingerprints(), batch.fresh)
    for (const { seenAtMs } of entries) this.#newestMs = Math.max(this.#newestMs, seenAtMs)
  }
}

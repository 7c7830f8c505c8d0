import type { SeenId, StoreSettings } from '@softstate/core'
import { encodeRanges } from '../stores/datastore/records.js'
import type { SegmentStore } from '../stores/datastore/segment-store.js'
import type { Background } from './background.js'
import { BATCH_RECORDS, Batch } from './batch.js'
import { type Emit, MAX_UNRECORDED } from './filter.js'
import { FingerprintSet } from './fingerprint-set.js'

/** A part with room for fewer new records than this is full enough. */
const LEAST_STEP = 64

const SETTINGS: StoreSettings = {
  maxTrackedMessages: null,
  retentionMs: Infinity,
  expiry: 'first-seen',
}

/**
 * A state folder with no cap and no retention. It writes what an Inbox would, but needs no claims
 * and no journal: the folder's lock keeps others out, and no segment is ever given up. That
 * makes it several times faster than an Inbox.
 */
export class LastingState {
  readonly #segments: SegmentStore
  readonly #storing: Background
  readonly #maxMemoryBytes: number
  readonly #seen = new FingerprintSet()
  /** No id is stamped earlier, so a clock that is behind costs none under a later retention. */
  #newestMs = -Infinity

  constructor(segments: SegmentStore, storing: Background, maxMemoryBytes: number) {
    this.#segments = segments
    this.#storing = storing
    this.#maxMemoryBytes = maxMemoryBytes
  }

  /** Resolves to false, with nothing changed, for a store that needs an Inbox to rewrite or read it. */
  async open(signal: AbortSignal | undefined): Promise<boolean> {
    const segments = this.#segments
    const batch = new Batch('stored')
    await segments.open()
    for await (const { entries } of segments.read()) {
      signal?.throwIfAborted()
      if (entries.some(({ isForgotten }) => isForgotten)) return false
      for (let first = 0; first < entries.length; first += BATCH_RECORDS) {
        this.#restore(batch, entries.slice(first, first + BATCH_RECORDS))
      }
    }
    if (segments.isFragmented) return false
    await segments.takeOver(SETTINGS)
    // What a run with a cap or a retention may have left.
    await segments.tidy()
    segments.reclaimGivenUp()
    return true
  }

  /** While one part's ids are being stored, the next part is looked up, but not yet written. */
  async pass(batch: Batch, emit: Emit): Promise<void> {
    this.#seen.requireRoomFor(batch.count, this.#maxMemoryBytes)
    this.#newestMs = Math.max(this.#newestMs, Date.now())
    const { bytes, idStarts: starts, idEnds: ends, fresh: isChosen } = batch
    for (let from = 0, to = 0; from < batch.count; from = to) {
      to = this.#markPart(batch, from)
      // Before the records are written, which moves them over their ids.
      const segment = encodeRanges({ bytes, starts, ends, isChosen, from, to }, this.#newestMs)
      await this.#storing.finished()
      await emit(batch, from, to)
      if (segment !== undefined) this.#storing.start(this.#store(segment))
    }
  }

  async close(): Promise<void> {
    if (this.#segments.failure !== undefined) return
    // Every id is stored already, and the next open does what this could not.
    await this.#segments.writeHead(SETTINGS).catch(() => {})
    this.#segments.reclaimMerged()
  }

  async #store(segment: Uint8Array): Promise<void> {
    await this.#segments.appendEncoded(segment)
    // A failed merge of small segments loses nothing, and is tried again after the next write.
    await this.#segments.tidy().catch(() => {})
  }

  /** Goes on until about `MAX_UNRECORDED` records were new, and no more. Returns where it ended. */
  #markPart(batch: Batch, from: number): number {
    const mostIds = this.#seen.size + MAX_UNRECORDED
    let at = from
    while (at < batch.count && mostIds - this.#seen.size >= LEAST_STEP) {
      const end = Math.min(at + mostIds - this.#seen.size, batch.count)
      this.#seen.addAll(batch.fingerprints(at, end), batch.fresh.subarray(at))
      at = end
    }
    return at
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

import type { SeenId } from '@softstate/core'
import type { LedgerContext } from '@softstate/core/internal'
import type { SegmentStore } from './segment-store.js'

const REWRITTEN_SEGMENT_ENTRIES = 4096
/** Keeps a small set from being rewritten every few messages. */
const REWRITE_SLACK_ENTRIES = 256
/** Reclaiming space costs a few file rewrites however little it frees. */
const MIN_RECLAIMED_ENTRIES = 65_536

interface Summary {
  entries: number
  /** The entries that were new to the set, and so pushed older ids toward eviction. */
  arrivals: number
  newestMs: number
}

/**
 * Keeps the stored ids in step with the set in memory. Ids leave in the order they came, so whole
 * segments are dropped from the old end, unread. Only renewals, under `'last-seen'`, leave stale
 * entries in between; a rewrite clears those once they outnumber the rest. One call at a time.
 */
export class Journal {
  readonly #segments: SegmentStore
  readonly #context: LedgerContext
  /** By segment number, from `#oldest` on. */
  readonly #summaries = new Map<number, Summary>()
  #oldest = 0
  #entries = 0
  #arrivals = 0
  /** An earlier run may have left any number. */
  #droppedSinceReclaim = Infinity

  constructor(segments: SegmentStore, context: LedgerContext) {
    this.#segments = segments
    this.#context = context
  }

  async restore(): Promise<void> {
    for await (const { number, entries } of this.#segments.read()) {
      this.#note(number, entries, this.#context.seen.importSeen(entries.reverse()))
      this.#oldest = number
    }
  }

  async append(entries: SeenId[], arrivals: number): Promise<void> {
    await this.#appendAndDrop(entries, arrivals, this.#oldestNeeded(arrivals))
  }

  /** Gives up what has expired or no longer fits, as `append` does by the way. */
  async trim(): Promise<void> {
    const oldestNeeded = this.#oldestNeeded(0)
    // It takes a segment to give up older ones, so an empty one stays when all ids have gone.
    if (oldestNeeded > this.#oldest && this.#entries > 0) {
      await this.#appendAndDrop([], 0, oldestNeeded)
    }
  }

  /** Takes what was given up off the disk. */
  async tidy(): Promise<void> {
    const { seen } = this.#context
    seen.cleanupExpired()
    if (this.#entries > 2 * seen.trackedCount() + REWRITE_SLACK_ENTRIES) await this.rewrite()
    await this.#segments.deleteGivenUp()
    if (this.#droppedSinceReclaim >= Math.max(MIN_RECLAIMED_ENTRIES, this.#entries / 4)) {
      this.#droppedSinceReclaim = 0
      this.#segments.reclaimSpace()
    }
  }

  /** Stores the set afresh. Only its last segment gives up the old ones, so a crash loses nothing. */
  async rewrite(): Promise<void> {
    const entries = this.#context.seen.exportSeen()
    const first = this.#segments.next
    const written: Summary[] = []
    do {
      const part = entries.splice(-REWRITTEN_SEGMENT_ENTRIES).reverse()
      await this.#appendAndDrop(part, 0, entries.length === 0 ? first : this.#oldest)
      written.push(this.#summaries.get(this.#segments.next - 1) as Summary)
    } while (entries.length > 0)
    // Until the old segments were gone, these were copies and not arrivals.
    for (const summary of written) summary.arrivals = summary.entries
    this.#arrivals = this.#entries
  }

  #oldestNeeded(comingArrivals: number): number {
    const { maxTrackedMessages, retentionMs } = this.#context.seen.settings
    const nowMs = this.#context.now()
    let laterArrivals = this.#arrivals + comingArrivals
    for (let number = this.#oldest; ; number++) {
      const summary = this.#summaries.get(number)
      if (summary === undefined) return number
      laterArrivals -= summary.arrivals
      const isEvicted = laterArrivals >= maxTrackedMessages
      if (!isEvicted && nowMs - summary.newestMs < retentionMs) return number
    }
  }

  async #appendAndDrop(entries: SeenId[], arrivals: number, oldestKept: number): Promise<void> {
    const number = this.#segments.next
    await this.#segments.append(entries, oldestKept)
    this.#note(number, entries, arrivals)
    for (; this.#oldest < oldestKept; this.#oldest++) {
      const dropped = this.#summaries.get(this.#oldest) as Summary
      this.#summaries.delete(this.#oldest)
      this.#entries -= dropped.entries
      this.#droppedSinceReclaim += dropped.entries
      this.#arrivals -= dropped.arrivals
    }
  }

  #note(number: number, entries: SeenId[], arrivals: number): void {
    const newestMs = entries.reduce((most, { seenAtMs }) => Math.max(most, seenAtMs), -Infinity)
    this.#summaries.set(number, { entries: entries.length, arrivals, newestMs })
    this.#entries += entries.length
    this.#arrivals += arrivals
  }
}

import { MAX_SLOTS } from '../keys/key-table.js'
import type { SeenId } from './config.js'
import { Deduplicator } from './deduplicator.js'
import { type ExactSet, MAX_FREED_BY_A_MARK } from './exact-set.js'

/** A cap that is never reached by an owner that asks `hasRoomFor` before it marks. */
export const NO_CAP = MAX_SLOTS

/** A Deduplicator with what the stores and `dedupe` need besides. It is not published. */
export class SeenSet extends Deduplicator {
  /** As in `stats()`, in constant time. */
  get evictedLive(): number {
    return this.heldSet.evictedLive
  }

  /** Exact mode: the memory that counts against a limit. */
  get countedBytes(): number {
    return this.#exactSet.bytesWith(0, 0)
  }

  /** Whether `count` new ids, of `idBytes` in all, fit in the limit once expired ids are freed. */
  hasRoomFor(count: number, idBytes: number, maxMemoryBytes: number): boolean {
    if (!this.isExact()) return true
    if (this.#exactSet.mustGrowFor(count)) {
      this.#exactSet.freeExpired(this.readClock(), count + MAX_FREED_BY_A_MARK)
    }
    if (this.#exactSet.bytesWith(count, idBytes) < maxMemoryBytes) return true
    this.cleanupExpired()
    return this.#exactSet.bytesWith(count, idBytes) < maxMemoryBytes
  }

  /**
   * `markSeen` for `count` ranges of one buffer, in order and at one reading of the clock. Sets
   * `fresh[i]` to 1 or 0. The caller sees to it that each range has 1 to 1,024 bytes.
   */
  markRanges(
    bytes: ArrayBufferView,
    starts: Uint32Array,
    ends: Uint32Array,
    count: number,
    fresh: Uint8Array,
  ): void {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength)
    this.markBatch(count, (key, at) => key.readRange(view, starts[at], ends[at]), fresh)
  }

  /** Exact mode: `importSeen` for valid entries, with no regard to a clock that may be wrong. */
  restore(entries: readonly SeenId[]): number {
    return this.#exactSet.import(entries, -Infinity, Infinity)
  }

  /** Exact mode: the live ids, oldest first, never all as objects at once. Mark no new id meanwhile. */
  exportInParts(partSize: number): Iterable<{ entries: SeenId[]; isLast: boolean }> {
    const nowMs = this.readClock()
    return this.#exactSet.exportInParts(partSize, nowMs)
  }

  /** Exact mode: makes the ids stamped up to `untilMs` younger by `byMs`. */
  postpone(untilMs: number, byMs: number): void {
    this.#exactSet.postpone(untilMs, byMs)
  }

  get #exactSet(): ExactSet {
    return this.heldSet as ExactSet
  }
}

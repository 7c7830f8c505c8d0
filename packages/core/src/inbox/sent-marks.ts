import type { MessageId } from '../dedup/config.js'
import type { DeduplicatorStats } from '../dedup/deduplicator.js'
import { MemoryStore } from './memory-store.js'
import type { StoreSettings } from './seen-store.js'
import type { InboxSettings } from './settings.js'

/** The ids that this process sent and did not store. Held apart, they evict no handled id. */
export class SentMarks {
  readonly #settings: () => InboxSettings
  readonly #marks: MemoryStore

  constructor(settings: () => InboxSettings, now: () => number) {
    this.#settings = settings
    const maxMemoryBytes = (): number => settings().maxMemoryBytes
    this.#marks = new MemoryStore(this.#storeSettings(), { now, maxMemoryBytes })
  }

  get evictedLive(): number {
    return this.#marks.evictedLive
  }

  mark(id: MessageId): void {
    this.#marks.record(id)
  }

  isEcho(id: MessageId): boolean {
    return !this.#isEmpty && this.#marks.seen.isDuplicateMut(id)
  }

  has(id: MessageId): boolean {
    return this.#marks.has(id)
  }

  forget(id: MessageId): boolean {
    return this.#marks.forget(id)
  }

  postpone(untilMs: number, byMs: number): void {
    this.#marks.postpone(untilMs, byMs)
  }

  /** For ids that the store answers for from now on. */
  unmark(ids: MessageId[]): void {
    if (!this.#isEmpty) for (const id of ids) this.#marks.forget(id)
  }

  reconfigure(): void {
    this.#marks.reconfigure(this.#storeSettings())
  }

  /** The store's figures, if it has any, with these marks counted in. */
  addTo(stored: DeduplicatorStats | undefined): DeduplicatorStats {
    const own = this.#marks.stats()
    if (stored === undefined) return own
    return {
      ...stored,
      totalTracked: stored.totalTracked + own.totalTracked,
      recentTracked: stored.recentTracked + own.recentTracked,
      evictedLive: stored.evictedLive + own.evictedLive,
    }
  }

  get #isEmpty(): boolean {
    return this.#marks.seen.trackedCount() === 0
  }

  #storeSettings(): StoreSettings {
    const { maxTrackedMessages, retentionMs, expiry } = this.#settings()
    return { maxTrackedMessages, retentionMs, expiry }
  }
}

import type { MessageId } from '../dedup/config.js'
import type { DeduplicatorStats } from '../dedup/deduplicator.js'
import type { SetStats } from './inbox-types.js'
import { MemoryStore } from './memory-store.js'
import type { StoreSettings, Verdict } from './seen-store.js'
import type { InboxSettings } from './settings.js'

/** The marks' own figures would read as those of the store, which does not count its ids. */
const NOT_COUNTED = {
  totalTracked: undefined,
  recentTracked: undefined,
  capacityUsedPercent: undefined,
}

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

  /** For each id, whether it was sent. Undefined if none was. */
  echoesAmong(ids: MessageId[]): boolean[] | undefined {
    if (this.#isEmpty) return undefined
    const echoes = ids.map((id) => this.#marks.seen.isDuplicateMut(id))
    return echoes.includes(true) ? echoes : undefined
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
  unmarkClaimed(ids: MessageId[], verdicts: Verdict[]): void {
    if (this.#isEmpty) return
    for (const [at, id] of ids.entries()) if (verdicts[at] === 'claimed') this.forget(id)
  }

  reconfigure(): void {
    this.#marks.reconfigure(this.#storeSettings())
  }

  /** The store's figures, if it has any, with these marks counted in. */
  addTo(stored: DeduplicatorStats | undefined): SetStats {
    const own = this.#marks.stats()
    if (stored === undefined) return { ...own, ...NOT_COUNTED }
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

import type { DeduplicatorConfig, MessageId } from '../dedup/config.js'
import type { DeduplicatorStats } from '../dedup/deduplicator.js'
import { defaultMemoryLimit } from '../dedup/memory-limit.js'
import { NO_CAP, SeenSet } from '../dedup/seen-set.js'
import { KeySet } from '../keys/key-set.js'
import { KeptResults } from './kept-results.js'
import type {
  Claim,
  KeptResult,
  OpenStore,
  StoreContext,
  StoreSettings,
  Verdict,
} from './seen-store.js'
import { InboxFullError } from './store-errors.js'

/** The store of an Inbox that was given none, and the part in memory of a datastore's. */
export class MemoryStore implements OpenStore<undefined> {
  readonly keepsResults = true
  readonly keepsBytes = true
  readonly seen: SeenSet
  /** It may still hold those of dead ids. */
  readonly results = new KeptResults()
  settings: StoreSettings
  readonly #maxMemoryBytes: () => number
  // Apart from `seen`, where a claim would evict a handled id and, in Bloom mode, stay for good.
  readonly #claimed = new KeySet<MessageId>()
  #claimedBytes = 0

  constructor(
    settings: StoreSettings,
    { now, maxMemoryBytes }: Pick<StoreContext, 'now' | 'maxMemoryBytes'>,
    filter: Pick<DeduplicatorConfig, 'mode' | 'falsePositiveRate'> = {},
  ) {
    this.seen = new SeenSet({ ...filter, ...configOf(settings), now })
    this.settings = settings
    this.#maxMemoryBytes = maxMemoryBytes
  }

  get evictedLive(): number {
    return this.seen.evictedLive
  }

  claim(ids: MessageId[], { ordered }: { ordered: boolean }): Claim<undefined> {
    const { verdicts, claimed } = this.reserve(ids, ordered)
    return {
      verdicts,
      results: this.resultsOf(ids),
      commit: (result) => this.#commit(claimed, result),
      release: () => this.release(claimed),
    }
  }

  resultOf(id: MessageId): KeptResult | undefined {
    const result = this.results.get(id)
    return result && this.has(id) ? result : undefined
  }

  resultsOf(ids: MessageId[]): Claim['results'] {
    return this.results.bytes === 0 ? undefined : ids.map((id) => this.resultOf(id))
  }

  /** Marks an id as handled. A result from an earlier life of it goes. */
  mark(id: MessageId, result: KeptResult | undefined): void {
    this.seen.markSeen(id)
    this.results.set(id, result)
  }

  /** @throws {InboxFullError} If the new ids do not all fit. None is reserved then. */
  reserve(ids: MessageId[], ordered: boolean): { verdicts: Verdict[]; claimed: MessageId[] } {
    let isStopped = false
    let count = 0
    const verdicts = ids.map((id): Verdict => {
      if (this.#isRepeat(id)) return this.seen.isExact() ? 'duplicate' : 'maybe-duplicate'
      if (isStopped || !this.#claimed.add(id)) {
        isStopped = ordered
        return 'busy'
      }
      count++
      this.#claimedBytes += mostBytesOf(id)
      return 'claimed'
    })
    const claimed = count === ids.length ? ids : ids.filter((_, at) => verdicts[at] === 'claimed')
    if (count === 0 || this.#hasRoom()) return { verdicts, claimed }
    this.release(claimed)
    const limit = this.#maxMemoryBytes()
    const held = this.results.bytes > 0 ? 'live ids and their results' : 'live ids'
    throw new InboxFullError(
      `The Inbox is full: its ${this.seen.trackedCount()} ${held} leave no room within ${limit === Infinity ? defaultMemoryLimit() : limit} bytes. Raise maxMemoryBytes, shorten retentionMs, or let it forget the oldest with maxTrackedMessages`,
    )
  }

  release(claimed: MessageId[]): void {
    for (const id of claimed) {
      this.#claimed.delete(id)
      this.#claimedBytes -= mostBytesOf(id)
    }
  }

  record(id: MessageId): void {
    const { claimed } = this.reserve([id], false)
    this.mark(id, this.resultOf(id))
    this.release(claimed)
  }

  has(id: MessageId): boolean {
    return this.seen.isExact() && this.seen.isDuplicate(id)
  }

  forget(id: MessageId): boolean {
    this.results.set(id, undefined)
    return this.seen.unmarkSeen(id)
  }

  postpone(untilMs: number, byMs: number): void {
    if (this.seen.isExact()) this.seen.postpone(untilMs, byMs)
  }

  reconfigure(changes: Partial<StoreSettings>): void {
    this.settings = { ...this.settings, ...changes }
    this.seen.reconfigure(configOf(this.settings))
  }

  stats(): DeduplicatorStats {
    const stats = this.seen.stats()
    if (this.settings.maxTrackedMessages !== null) return stats
    const share = (this.seen.countedBytes + this.#liveResultBytes()) / this.#maxMemoryBytes()
    return { ...stats, capacityUsedPercent: Math.min(100, 100 * share) }
  }

  close(): void {}

  #commit(claimed: MessageId[], result: KeptResult | undefined): void {
    for (const id of claimed) this.mark(id, result)
    this.release(claimed)
  }

  #isRepeat(id: MessageId): boolean {
    if (!this.seen.isDuplicate(id)) return false
    if (this.settings.expiry === 'last-seen') this.mark(id, this.results.get(id))
    return true
  }

  /** Claims count, since a handler that has run must find room for its id. */
  #hasRoom(): boolean {
    const limit = this.#maxMemoryBytes()
    const resultBytes = this.#liveResultBytes()
    // A cap bounds the memory of the ids, but hardly that of their results.
    if (limit === Infinity && this.settings.maxTrackedMessages !== null) {
      return resultBytes < defaultMemoryLimit()
    }
    return this.seen.hasRoomFor(this.#claimed.size, this.#claimedBytes, limit - resultBytes)
  }

  #liveResultBytes(): number {
    if (this.results.bytes > 0) this.results.dropDead((id) => this.has(id))
    return this.results.bytes
  }
}

function configOf(settings: StoreSettings): DeduplicatorConfig {
  return { ...settings, maxTrackedMessages: settings.maxTrackedMessages ?? NO_CAP }
}

function mostBytesOf(id: MessageId): number {
  return typeof id === 'string' ? 2 * id.length : id.length
}

import type { DeduplicatorConfig, MessageId } from '../dedup/config.js'
import type { DeduplicatorStats } from '../dedup/deduplicator.js'
import { NO_CAP, SeenSet } from '../dedup/seen-set.js'
import { KeySet } from '../keys/key-set.js'
import type { Claim, OpenStore, StoreContext, StoreSettings, Verdict } from './seen-store.js'
import { InboxFullError } from './store-errors.js'

/** The store of an Inbox that was given none, and the part in memory of a datastore's. */
export class MemoryStore implements OpenStore<undefined> {
  readonly seen: SeenSet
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
    return { verdicts, commit: () => this.#commit(claimed), release: () => this.release(claimed) }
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
    throw new InboxFullError(
      `The Inbox is full: its ${this.seen.trackedCount()} live ids leave no room within ${this.#maxMemoryBytes()} bytes. Raise maxMemoryBytes, shorten retentionMs, or let it forget the oldest with maxTrackedMessages`,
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
    this.seen.markSeen(id)
    this.release(claimed)
  }

  has(id: MessageId): boolean {
    return this.seen.isExact() && this.seen.isDuplicate(id)
  }

  forget(id: MessageId): boolean {
    return this.seen.unmarkSeen(id)
  }

  reconfigure(changes: Partial<StoreSettings>): void {
    this.settings = { ...this.settings, ...changes }
    this.seen.reconfigure(configOf(this.settings))
  }

  stats(): DeduplicatorStats {
    const stats = this.seen.stats()
    if (this.settings.maxTrackedMessages !== null) return stats
    const share = this.seen.countedBytes / this.#maxMemoryBytes()
    return { ...stats, capacityUsedPercent: Math.min(100, 100 * share) }
  }

  close(): void {}

  #commit(claimed: MessageId[]): void {
    for (const id of claimed) this.seen.markSeen(id)
    this.release(claimed)
  }

  #isRepeat(id: MessageId): boolean {
    if (!this.seen.isDuplicate(id)) return false
    if (this.settings.expiry === 'last-seen') this.seen.markSeen(id)
    return true
  }

  /** Claims count, since a handler that has run must find room for its id. */
  #hasRoom(): boolean {
    const limit = this.#maxMemoryBytes()
    if (limit === Infinity && this.settings.maxTrackedMessages !== null) return true
    return this.seen.hasRoomFor(this.#claimed.size, this.#claimedBytes, limit)
  }
}

function configOf(settings: StoreSettings): DeduplicatorConfig {
  return { ...settings, maxTrackedMessages: settings.maxTrackedMessages ?? NO_CAP }
}

function mostBytesOf(id: MessageId): number {
  return typeof id === 'string' ? 2 * id.length : id.length
}

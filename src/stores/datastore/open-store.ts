import type {
  Claim,
  DeduplicatorStats,
  KeptResult,
  MessageId,
  OpenStore,
  StoreContext,
  StoreSettings,
} from '@softstate/core'
import { GroupedWrites, MemoryStore, NO_CAP } from '@softstate/core/internal'
import { BootClock } from './boot-clock.js'
import { Journal } from './journal.js'
import type { Entry } from './records.js'
import type { SegmentStore } from './segment-store.js'

interface Write {
  ids: MessageId[]
  /** Claimed ids are reserved in memory, and so new. Recorded ones are another call's claim. */
  kind: 'claimed' | 'renewed' | 'recorded'
  result?: KeptResult
}

/** Answers from memory, and counts an id as handled only once the journal holds it. */
export class OpenDatastoreStore implements OpenStore<undefined> {
  readonly keepsResults = true
  readonly keepsBytes = true
  readonly #memory: MemoryStore
  readonly #segments: SegmentStore
  readonly #journal: Journal
  readonly #writes = new GroupedWrites<Write>((writes) => this.#write(writes))
  #isClosing = false

  private constructor(segments: SegmentStore, settings: StoreSettings, context: StoreContext) {
    const clock = new BootClock(context.now)
    this.#memory = new MemoryStore(settings, { ...context, now: clock.now })
    this.#segments = segments
    this.#journal = new Journal(segments, this.#memory, clock)
  }

  static async open(segments: SegmentStore, context: StoreContext): Promise<OpenDatastoreStore> {
    const before = { ...context.defaults, ...(await segments.open()) }
    const settings = { ...before, ...context.given }
    // A lower cap applies after the restore, so that the live ids it drops count as evicted.
    const isCapLower =
      (settings.maxTrackedMessages ?? NO_CAP) < (before.maxTrackedMessages ?? NO_CAP)
    const { maxTrackedMessages } = isCapLower ? before : settings
    const store = new OpenDatastoreStore(segments, { ...settings, maxTrackedMessages }, context)
    await store.#journal.restore()
    store.#memory.reconfigure(settings)
    await segments.takeOver(settings)
    if (segments.isFragmented) await store.#journal.rewrite()
    await store.#journal.trim()
    await store.#journal.tidy()
    return store
  }

  get settings(): StoreSettings {
    return this.#memory.settings
  }

  get evictedLive(): number {
    return this.#memory.evictedLive
  }

  claim(
    ids: MessageId[],
    { ordered }: { ordered: boolean },
  ): Claim<undefined> | Promise<Claim<undefined>> {
    // No handler runs for a message that could not be recorded.
    if (this.#segments.failure) throw this.#segments.failure
    const { verdicts, claimed } = this.#memory.reserve(ids, ordered)
    const claim = {
      verdicts,
      results: this.#memory.resultsOf(ids),
      commit: (result?: KeptResult) => this.#writes.add({ ids: claimed, kind: 'claimed', result }),
      release: () => this.#memory.release(claimed),
    }
    if (this.settings.expiry !== 'last-seen' || !verdicts.includes('duplicate')) return claim
    const renewed = ids.filter((_, at) => verdicts[at] === 'duplicate')
    return this.#writes.add({ ids: renewed, kind: 'renewed' }).then(
      () => claim,
      (error) => {
        claim.release()
        throw error
      },
    )
  }

  record(id: MessageId): void | Promise<void> {
    const [verdict] = this.#memory.reserve([id], false).verdicts
    if (verdict === 'duplicate' && this.settings.expiry !== 'last-seen') return
    return this.#writes.add({ ids: [id], kind: verdict === 'claimed' ? verdict : 'recorded' })
  }

  forget(id: MessageId): Promise<boolean> {
    return this.#writes.inTurn(async () => {
      if (this.#segments.failure) throw this.#segments.failure
      if (!this.has(id)) return false
      await this.#asOwner(() => this.#journal.append([{ id, seenAtMs: 0, isForgotten: true }], -1))
      this.#memory.forget(id)
      return true
    })
  }

  postpone(untilMs: number, byMs: number): void {
    this.#memory.postpone(untilMs, byMs)
    this.#journal.distrustTimes()
    // If this fails, the next write stores the new times.
    if (!this.#isClosing)
      this.#writes.inTurn(() => this.#asOwner(() => this.#journal.trim())).catch(() => {})
  }

  has(id: MessageId): boolean {
    return this.#memory.has(id)
  }

  reconfigure(changes: Partial<StoreSettings>): Promise<void> {
    return this.#writes.inTurn(() =>
      this.#asOwner(async () => {
        await this.#segments.writeHead({ ...this.settings, ...changes })
        this.#memory.reconfigure(changes)
        await this.#journal.rewrite()
      }),
    )
  }

  stats(): DeduplicatorStats {
    return this.#memory.stats()
  }

  async close(): Promise<void> {
    this.#isClosing = true
    const lastTurn = this.#writes.inTurn(() =>
      this.#asOwner(async () => {
        await this.#journal.trim()
        await this.#segments.writeHead(this.settings)
      }),
    )
    // Every handled id is stored already, and the next open does what this could not.
    await lastTurn.catch(() => {})
    await this.#writes.settled()
    this.#segments.reclaimMerged()
  }

  async #write(writes: Write[]): Promise<void> {
    const memory = this.#memory
    const entries: Entry[] = []
    let arrivals = 0
    for (const { ids, kind, result } of writes) {
      if (kind === 'claimed') arrivals += ids.length
      for (const id of ids) {
        if (kind === 'claimed') entries.push({ id, seenAtMs: 0, result })
        // First, so that the result of a claim that commits in this same write counts.
        else if (kind === 'recorded' && !memory.has(id)) entries.unshift({ id, seenAtMs: 0 })
        // A renewal must not bring back an id that was forgotten while it waited.
        else if (memory.has(id)) entries.push({ id, seenAtMs: 0, result: memory.resultOf(id) })
      }
    }
    try {
      await this.#asOwner(() => this.#journal.append(entries, arrivals))
      for (const { id, result } of entries) memory.mark(id, result)
    } finally {
      for (const { ids, kind } of writes) if (kind === 'claimed') memory.release(ids)
    }
  }

  /** Tidying follows the write in a turn of its own, so the caller need not wait for it. */
  async #asOwner(write: () => Promise<void>): Promise<void> {
    await this.#segments.checkOwner()
    await write()
    // A failed tidy loses nothing, and is tried again after the next write.
    this.#writes.inTurn(() => this.#tidy()).catch(() => {})
  }

  /** A write that came between may have found that the store is no longer this one's. */
  async #tidy(): Promise<void> {
    if (this.#segments.failure === undefined) await this.#journal.tidy()
  }
}

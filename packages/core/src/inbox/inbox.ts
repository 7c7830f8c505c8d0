import { type DeduplicatorConfig, type MessageId, resolveConfig } from '../dedup/config.js'
import { Deduplicator } from '../dedup/deduplicator.js'
import { distinctIds, ownCopy } from './batch.js'
import { handleClaimed, releaseAfterBusy } from './claims.js'
import type { InboxOptions, InboxOutcome, InboxStats, ReceiveBatchOptions } from './inbox-types.js'
import { MemoryLedger } from './memory-ledger.js'
import type { Ledger } from './seen-store.js'

/**
 * Runs a handler for each message that was not handled before, and remembers the id once the
 * handler has finished. A crash between the two repeats that message.
 *
 * @example
 * const inbox = await Inbox.open({ retentionMs: 86_400_000, store: datastoreStore(datastore) })
 * const outcome = await inbox.receive(message.id, () => handle(message))
 * if (outcome === 'handled' || outcome === 'duplicate') acknowledge(message)
 */
export class Inbox {
  readonly #seen: Deduplicator
  readonly #ledger: Ledger
  readonly #counts = { handled: 0, duplicates: 0, busy: 0, failed: 0, inFlight: 0 }
  #closed: Promise<void> | undefined
  #onIdle: (() => void) | undefined

  private constructor(seen: Deduplicator, ledger: Ledger) {
    this.#seen = seen
    this.#ledger = ledger
  }

  /**
   * Resolves once the stored ids are restored.
   *
   * @throws {TypeError | RangeError} For a bad setting, or Bloom mode with a store.
   * @throws An error named `StoreDamagedError`, `StoreVersionError` or `StoreFailedError`.
   */
  static async open({ store, ...options }: InboxOptions = {}): Promise<Inbox> {
    // A bare datastore may have an `open` too.
    if (store !== undefined && (typeof store?.open !== 'function' || 'queryKeys' in store)) {
      throw new TypeError('store must come from datastoreStore() or redisStore()')
    }
    const seen = new Deduplicator(options)
    if (store === undefined) return new Inbox(seen, new MemoryLedger(seen))
    if (!seen.isExact()) {
      throw new TypeError("mode 'bloom' cannot have a store: a Bloom filter keeps no ids to store")
    }
    const now = options.now ?? (() => Date.now())
    return new Inbox(seen, await store.open({ seen, now }))
  }

  /**
   * Calls `handler` if the id is neither handled nor being handled. To refuse a message, throw.
   *
   * @throws What the handler or the store threw. The id is then not remembered.
   */
  async receive(id: MessageId, handler: () => unknown): Promise<InboxOutcome> {
    const ids = [ownCopy(id)]
    checkHandler(handler)
    this.#enter()
    try {
      const claim = await this.#ledger.claim(ids)
      const [verdict] = claim.verdicts
      if (verdict !== 'claimed') return this.#count(verdict)
      await handleClaimed(claim, ids, handler)
      return this.#count('handled')
    } catch (error) {
      this.#counts.failed++
      throw error
    } finally {
      this.#leave()
    }
  }

  /**
   * As `receive`, with one write, and one call of `handler` if any id is new. The handler gets the
   * new ids and their indexes in `ids`. A repeat inside the batch is a `'duplicate'` if its first
   * copy was handled, and otherwise has that copy's outcome.
   *
   * @throws What the handler or the store threw. None of the new ids is then counted as handled.
   */
  async receiveBatch<Id extends MessageId>(
    ids: readonly Id[],
    handler: (ids: Id[], indexes: number[]) => unknown,
    { ordered = false }: ReceiveBatchOptions = {},
  ): Promise<InboxOutcome[]> {
    const { ids: distinct, firstIndexes, places } = distinctIds(ids)
    const given = [...ids]
    checkHandler(handler)
    this.#enter()
    try {
      const claim = await this.#ledger.claim(distinct)
      const verdicts = ordered ? await releaseAfterBusy(claim, distinct) : claim.verdicts
      const isClaimed = (_: unknown, place: number): boolean => verdicts[place] === 'claimed'
      const indexes = firstIndexes.filter(isClaimed)
      if (indexes.length > 0) {
        const fresh = indexes.map((index) => given[index])
        await handleClaimed(claim, distinct.filter(isClaimed), () => handler(fresh, indexes))
      }
      return places.map((place, index) => {
        const verdict = verdicts[place]
        if (verdict !== 'claimed') return this.#count(verdict)
        return this.#count(firstIndexes[place] === index ? 'handled' : 'duplicate')
      })
    } catch (error) {
      this.#counts.failed += places.length
      throw error
    } finally {
      this.#leave()
    }
  }

  /**
   * Marks an outgoing id, at once, so that its echo is a duplicate. The mark stays in this
   * process unless `durable`; then it is in the store when the promise resolves.
   */
  async markSent(id: MessageId, { durable = false }: { durable?: boolean } = {}): Promise<void> {
    const copy = ownCopy(id)
    this.#enter()
    try {
      if (durable) await this.#ledger.recordSent(copy)
      else this.#seen.markSeenLocal(copy)
    } finally {
      this.#leave()
    }
  }

  /**
   * Changes the settings given, and keeps the live and stored ids that still fit.
   *
   * @throws {TypeError | RangeError} For a bad setting, or one that would forget every id: another
   * mode, or another size in Bloom mode.
   */
  async reconfigure(config: DeduplicatorConfig): Promise<void> {
    const before = this.#seen.settings
    const after = resolveConfig(config, before)
    const fixed = this.#seen.isExact() ? FIXED_IN_EXACT_MODE : FIXED_IN_BLOOM_MODE
    const changed = fixed.find((name) => after[name] !== before[name])
    if (changed) throw new RangeError(`Changing ${changed} would forget every id: open a new Inbox`)
    this.#enter()
    try {
      this.#seen.reconfigure(config)
      await this.#ledger.reconfigure()
    } finally {
      this.#leave()
    }
  }

  stats(): InboxStats {
    return { ...this.#seen.stats(), ...this.#counts }
  }

  /** @internal As in `stats()`, in constant time. */
  get evictedLive(): number {
    return this.#seen.evictedLive
  }

  /**
   * Waits for the calls in flight, so a handler must not await it. Later calls reject with an error
   * named `InboxClosedError`. The datastore or Redis client stays open.
   */
  close(): Promise<void> {
    this.#closed ??= new Promise<void>((resolve) => {
      this.#onIdle = resolve
      if (this.#counts.inFlight === 0) resolve()
    }).then(() => this.#ledger.close())
    return this.#closed
  }

  #enter(): void {
    if (this.#closed) throw new InboxClosedError('The Inbox is closed')
    this.#counts.inFlight++
  }

  #leave(): void {
    if (--this.#counts.inFlight === 0) this.#onIdle?.()
  }

  #count(outcome: InboxOutcome): InboxOutcome {
    if (outcome === 'handled') this.#counts.handled++
    else if (outcome === 'busy') this.#counts.busy++
    else this.#counts.duplicates++
    return outcome
  }
}

const FIXED_IN_EXACT_MODE = ['mode'] as const
const FIXED_IN_BLOOM_MODE = ['mode', 'maxTrackedMessages', 'falsePositiveRate'] as const

class InboxClosedError extends Error {
  override name = 'InboxClosedError'
}

function checkHandler(handler: unknown): void {
  if (typeof handler !== 'function') throw new TypeError('handler must be a function')
}

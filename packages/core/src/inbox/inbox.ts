import { requireFunction } from '../common/options.js'
import type { MessageId } from '../dedup/config.js'
import { distinctIds, ownCopy } from './batch.js'
import { checkHandler, handleClaimed } from './claims.js'
import type {
  HandlerContext,
  InboxOptions,
  InboxOutcome,
  InboxStats,
  ReceiveBatchOptions,
} from './inbox-types.js'
import { MemoryStore } from './memory-store.js'
import type { Claim, KeptResult, OpenStore } from './seen-store.js'
import { SentMarks } from './sent-marks.js'
import {
  defaultsFor,
  type InboxConfig,
  type InboxSettings,
  type OwnSettings,
  readConfig,
  settingsInForce,
} from './settings.js'

const UNORDERED = { ordered: false }

/**
 * Runs a handler for each message that was not handled before, and remembers the id once the
 * handler has finished. A crash between the two repeats that message.
 *
 * @example
 * const inbox = await Inbox.open({ retentionMs: 86_400_000, store: datastoreStore(datastore) })
 * const outcome = await inbox.receive(message.id, () => handle(message))
 * if (outcome === 'handled' || outcome === 'duplicate') acknowledge(message)
 */
export class Inbox<Transaction = unknown> {
  readonly #store: OpenStore<Transaction>
  readonly #sent: SentMarks
  readonly #counts = { handled: 0, duplicates: 0, busy: 0, failed: 0, inFlight: 0 }
  #own: OwnSettings
  #settings: InboxSettings
  #closed: Promise<void> | undefined
  #onIdle: (() => void) | undefined

  private constructor(store: OpenStore<Transaction>, own: OwnSettings, now: () => number) {
    this.#store = store
    this.#own = own
    this.#settings = settingsInForce(own, store.settings)
    this.#sent = new SentMarks(() => this.#settings, now)
  }

  /**
   * Resolves once the stored ids are restored. An omitted cap, retention or expiry is the stored one.
   *
   * @throws {TypeError | RangeError} For a bad setting, or Bloom mode with a store.
   * @throws An error named `StoreDamagedError`, `StoreVersionError`, `StoreUnsafeError` or
   * `StoreFailedError`.
   */
  static async open<Transaction = unknown>({
    store,
    defaults = {},
    now = () => Date.now(),
    ...config
  }: InboxOptions<Transaction> = {}): Promise<Inbox<Transaction>> {
    // A bare datastore may have an `open` too.
    if (store !== undefined && (typeof store?.open !== 'function' || 'queryKeys' in store)) {
      throw new TypeError('store must be a SeenStore, as from datastoreStore() or redisStore()')
    }
    requireFunction('now', now)
    const { own, given } = readConfig(config)
    const { mode, falsePositiveRate } = own
    if (store !== undefined && mode === 'bloom') {
      throw new TypeError("mode 'bloom' cannot have a store: a Bloom filter keeps no ids to store")
    }
    const maxMemoryBytes = (): number => inbox.#settings.maxMemoryBytes
    const context = { given, defaults: defaultsFor(own, defaults), now, maxMemoryBytes }
    const opened = store
      ? await store.open(context)
      : new MemoryStore({ ...context.defaults, ...given }, context, { mode, falsePositiveRate })
    const inbox: Inbox<Transaction> = new Inbox(opened as OpenStore<Transaction>, own, now)
    return inbox
  }

  /** What is in force, whether it was given, stored or a default. */
  get settings(): Readonly<InboxSettings> {
    return this.#settings
  }

  /**
   * Calls `handler` if the id is neither handled nor being handled. To refuse a message, throw.
   *
   * @throws An error named `InboxFullError`, before the handler runs, at the memory limit.
   * @throws What the handler or the store threw. The id is then not remembered.
   */
  async receive(
    id: MessageId,
    handler: (context: HandlerContext<Transaction>) => unknown,
  ): Promise<InboxOutcome> {
    const ids = [ownCopy(id)]
    checkHandler(handler, this.#store)
    this.#enter()
    try {
      if (this.#sent.isEcho(id)) return this.#count('duplicate')
      const pending = this.#store.claim(ids, UNORDERED)
      const claim = this.#store.isSynchronous ? (pending as Claim<Transaction>) : await pending
      const [verdict] = claim.verdicts
      if (verdict !== 'claimed') return this.#count(verdict)
      await handleClaimed(this.#store, claim, handler)
      this.#sent.unmark(ids)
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
    handler: (ids: Id[], indexes: number[], context: HandlerContext<Transaction>) => unknown,
    { ordered = false }: ReceiveBatchOptions = {},
  ): Promise<InboxOutcome[]> {
    const { ids: distinct, firstIndexes, places } = distinctIds(ids)
    const given = [...ids]
    checkHandler(handler, this.#store)
    this.#enter()
    try {
      const isEcho = distinct.map((id) => this.#sent.isEcho(id))
      const asked = distinct.filter((_, place) => !isEcho[place])
      const pending = this.#store.claim(asked, { ordered })
      const claim = this.#store.isSynchronous ? (pending as Claim<Transaction>) : await pending
      let next = 0
      const verdicts = isEcho.map((echo) => (echo ? 'duplicate' : claim.verdicts[next++]))
      const isClaimed = (_: unknown, place: number): boolean => verdicts[place] === 'claimed'
      const indexes = firstIndexes.filter(isClaimed)
      if (indexes.length > 0) {
        const fresh = indexes.map((index) => given[index])
        await handleClaimed(this.#store, claim, (context) => handler(fresh, indexes, context))
        this.#sent.unmark(distinct.filter(isClaimed))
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
   * @internal As `receive`, and keeps the handler's result with the id, so that a duplicate has it
   * too. Not published while the stores in this package keep no results.
   */
  async receiveWithResult(
    id: MessageId,
    handler: (context: HandlerContext<Transaction>) => unknown,
    fingerprint?: string,
  ): Promise<{ outcome: InboxOutcome; result: KeptResult | undefined }> {
    const ids = [ownCopy(id)]
    checkHandler(handler, this.#store)
    if (!this.#store.keepsResults) throw new TypeError('This store keeps no results')
    this.#enter()
    try {
      const pending = this.#store.claim(ids, UNORDERED)
      const claim = this.#store.isSynchronous ? (pending as Claim<Transaction>) : await pending
      const [verdict] = claim.verdicts
      let result = claim.results?.[0]
      if (verdict !== 'claimed') return { outcome: this.#count(verdict), result }
      await handleClaimed(this.#store, claim, handler, (value) => {
        result = { json: JSON.stringify(value), fingerprint }
        return result
      })
      return { outcome: this.#count('handled'), result }
    } catch (error) {
      this.#counts.failed++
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
      this.#sent.mark(copy)
      if (durable) await this.#store.record(copy)
      // A mark would hide a stored id's copies from the store, which must see them to renew it.
      const renews = this.#settings.expiry === 'last-seen'
      if (durable || (renews && (await this.#store.has(copy)))) this.#sent.unmark([copy])
    } finally {
      this.#leave()
    }
  }

  /**
   * Changes and stores the settings given, and keeps the ids that still fit. `null` clears one.
   *
   * @throws {TypeError | RangeError} For a bad setting, or one that would forget every id: another
   * mode, or another size in Bloom mode.
   */
  async reconfigure(config: InboxConfig): Promise<void> {
    const before = this.#settings
    const { own, given } = readConfig(config, this.#own)
    const after = { ...before, ...own, ...given }
    const fixed = before.mode === 'exact' ? FIXED_IN_EXACT_MODE : FIXED_IN_BLOOM_MODE
    const changed = fixed.find((name) => after[name] !== before[name])
    if (changed) throw new RangeError(`Changing ${changed} would forget every id: open a new Inbox`)
    this.#enter()
    try {
      this.#own = own
      await this.#store.reconfigure(given)
    } finally {
      this.#settings = settingsInForce(this.#own, this.#store.settings)
      this.#sent.reconfigure()
      this.#leave()
    }
  }

  stats(): InboxStats {
    return { ...this.#sent.addTo(this.#store.stats?.()), ...this.#counts }
  }

  /** As in `stats()`, in constant time. */
  get evictedLive(): number {
    return (this.#store.evictedLive ?? 0) + this.#sent.evictedLive
  }

  /**
   * Waits for the calls in flight, so a handler must not await it. Later calls reject with an error
   * named `InboxClosedError`. The datastore or Redis client stays open.
   */
  close(): Promise<void> {
    this.#closed ??= new Promise<void>((resolve) => {
      this.#onIdle = resolve
      if (this.#counts.inFlight === 0) resolve()
    }).then(() => this.#store.close())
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

import { requireFunction, requireMethods, requireObject } from '../common/options.js'
import { SystemClock } from '../common/system-clock.js'
import type { MessageId } from '../dedup/config.js'
import { distinctIds, ownCopy } from './batch.js'
import { Call } from './call.js'
import { checkHandler, handleClaimed } from './claims.js'
import type {
  CallReport,
  HandlerContext,
  InboxOptions,
  InboxOutcome,
  InboxStats,
  OnceOptions,
  ReceiveBatchOptions,
  ReceiveOptions,
} from './inbox-types.js'
import { MemoryStore } from './memory-store.js'
import { OnceCall } from './once.js'
import type { CallerTransaction, Claim, OpenStore } from './seen-store.js'
import { SentMarks } from './sent-marks.js'
import {
  defaultsFor,
  type InboxConfig,
  type InboxSettings,
  type OwnSettings,
  readConfig,
  settingsInForce,
} from './settings.js'

/**
 * Runs a handler for each message that was not handled before, and remembers the id once the
 * handler has finished. A crash between the two repeats that message, unless the store commits the
 * handler's writes with the id.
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
  readonly #observers = new Set<(report: CallReport) => void>()
  readonly #lateReleases = new Set<Promise<unknown>>()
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
    now: givenNow,
    ...config
  }: InboxOptions<Transaction> = {}): Promise<Inbox<Transaction>> {
    // A bare datastore may have an `open` too.
    if (store !== undefined && (typeof store?.open !== 'function' || 'queryKeys' in store)) {
      throw new TypeError('store must be a SeenStore, as from datastoreStore() or redisStore()')
    }
    const clock = new SystemClock()
    const now = givenNow === undefined ? clock.now : givenNow
    requireFunction('now', now)
    const { own, given } = readConfig(config)
    const { mode, falsePositiveRate } = own
    if (store !== undefined && mode === 'bloom') {
      throw new TypeError("mode 'bloom' cannot have a store: a Bloom filter keeps no ids to store")
    }
    const maxMemoryBytes = (): number => inbox.#settings.maxMemoryBytes
    const context = {
      given,
      defaults: defaultsFor(own, defaults, store?.defaults),
      now,
      maxMemoryBytes,
    }
    const opened = store
      ? await store.open(context)
      : new MemoryStore({ ...context.defaults, ...given }, context, { mode, falsePositiveRate })
    const inbox: Inbox<Transaction> = new Inbox(opened as OpenStore<Transaction>, own, now)
    clock.onStep = (untilMs, stepMs) => {
      opened.postpone?.(untilMs, stepMs)
      inbox.#sent.postpone(untilMs, stepMs)
    }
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
  receive(
    id: MessageId,
    handler: (context: HandlerContext<Transaction>) => unknown,
    options?: ReceiveOptions,
  ): Promise<InboxOutcome> {
    return this.#deliver(id, handler, options) as Promise<InboxOutcome>
  }

  /**
   * Calls `handler` if the id is new, and resolves with its result, as it comes back from JSON. Every
   * repeat gets that same result, and waits for it if the handler is still running.
   *
   * @example
   * const receipt = await inbox.once(request.key, () => charge(request), { fingerprint })
   *
   * @throws An error named `IdConflictError` if the id was handled with another fingerprint.
   * @throws An error named `ResultNotKeptError` for a result that is not JSON of at most 64 KiB.
   * @throws What `receive` throws. A repeat that was waiting then runs its own handler.
   */
  async once<Result>(
    id: MessageId,
    handler: (context: HandlerContext<Transaction>) => Result,
    options: OnceOptions = {},
  ): Promise<Awaited<Result>> {
    requireObject('options', options)
    const { fingerprint, ...limits } = options
    if ('waitMs' in limits) throw new TypeError('once always waits: limit it with timeoutMs')
    this.#requireExact('once')
    if (!this.#store.keepsResults) throw new TypeError('once needs a store that keeps results')
    const once = new OnceCall(fingerprint)
    return (await this.#deliver(
      id,
      handler,
      { ...limits, waitMs: Infinity },
      once,
    )) as Awaited<Result>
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
    options: ReceiveBatchOptions = {},
  ): Promise<InboxOutcome[]> {
    requireObject('options', options)
    const { ordered = false, ...limits } = options
    const { ids: distinct, firstIndexes, places } = distinctIds(ids)
    const given = [...ids]
    checkHandler(handler, this.#store)
    const call = this.#begin(limits)
    try {
      const isEcho = distinct.map((id) => this.#sent.isEcho(id))
      const asked = distinct.filter((_, place) => !isEcho[place])
      let claim: Claim<Transaction>
      do {
        const pending = this.#claim(asked, ordered, call)
        claim = this.#store.isSynchronous ? (pending as Claim<Transaction>) : await pending
      } while (call?.shouldWait(claim) && (await call.pause(claim)))
      let next = 0
      const verdicts = isEcho.map((echo) => (echo ? 'duplicate' : claim.verdicts[next++]))
      const isClaimed = (_: unknown, place: number): boolean => verdicts[place] === 'claimed'
      const indexes = firstIndexes.filter(isClaimed)
      if (indexes.length > 0) {
        const fresh = indexes.map((index) => given[index])
        await handleClaimed(this.#store, claim, (context) => handler(fresh, indexes, context), call)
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
      this.#end(call)
    }
  }

  /**
   * As `receive`, inside a SQL transaction that you began, as under an ORM. `'staged'` means that the
   * id and the handler's writes are in that transaction: commit it, and only then acknowledge.
   */
  async receiveWithin(
    transaction: CallerTransaction,
    id: MessageId,
    handler: () => unknown,
  ): Promise<'staged' | 'duplicate' | 'busy'> {
    const ids = [ownCopy(id)]
    requireMethods('transaction', transaction, ['query'])
    checkHandler(handler, this.#store)
    if (!this.#store.join) throw new TypeError('This store cannot join a transaction')
    const call = this.#begin(undefined)
    try {
      if (this.#sent.isEcho(id)) return this.#count('duplicate')
      const claim = await this.#store.join(transaction, ids)
      const [verdict] = claim.verdicts
      if (verdict !== 'claimed') return this.#count(verdict === 'busy' ? verdict : 'duplicate')
      await handleClaimed(this.#store, claim, () => handler(), call)
      this.#count('handled')
      return 'staged'
    } catch (error) {
      this.#counts.failed++
      throw error
    } finally {
      this.#end(call)
    }
  }

  /** Whether a copy of the id would be a `'duplicate'` now. It renews nothing. */
  async has(id: MessageId): Promise<boolean> {
    const copy = ownCopy(id)
    this.#requireExact('has')
    return this.#whileOpen(() => this.#sent.has(copy) || this.#store.has(copy))
  }

  /**
   * Forgets a handled id and its result, so that its next copy is handled, and says whether it was
   * live. An id whose handler is still running is left alone.
   */
  async forget(id: MessageId): Promise<boolean> {
    const copy = ownCopy(id)
    this.#requireExact('forget')
    return this.#whileOpen(async () => {
      if (!this.#store.forget) throw new TypeError('This store cannot forget an id')
      const wasSent = this.#sent.forget(copy)
      return (await this.#store.forget(copy)) || wasSent
    })
  }

  /** Reports the times of each call that begins from now on. Returns a function that stops it. */
  observe(observer: (report: CallReport) => void): () => void {
    requireFunction('observer', observer)
    this.#observers.add(observer)
    return () => void this.#observers.delete(observer)
  }

  /**
   * Marks an outgoing id, at once, so that its echo is a duplicate. The mark stays in this
   * process unless `durable`; then it is in the store when the promise resolves.
   */
  async markSent(id: MessageId, { durable = false }: { durable?: boolean } = {}): Promise<void> {
    const copy = ownCopy(id)
    await this.#whileOpen(async () => {
      this.#sent.mark(copy)
      if (durable) await this.#store.record(copy)
      // A mark would hide a stored id's copies from the store, which must see them to renew it.
      const renews = this.#settings.expiry === 'last-seen'
      if (durable || (renews && (await this.#store.has(copy)))) this.#sent.unmark([copy])
    })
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
    })
      .then(() => Promise.all(this.#lateReleases))
      .then(() => this.#store.close())
    return this.#closed
  }

  /** Resolves with the outcome, or with the answer of `once`. */
  async #deliver(
    id: MessageId,
    handler: (context: HandlerContext<Transaction>) => unknown,
    options: ReceiveOptions | undefined,
    once?: OnceCall,
  ): Promise<unknown> {
    const ids = [ownCopy(id)]
    checkHandler(handler, this.#store)
    const call = this.#begin(options)
    try {
      // An echo has no result, but the store may have one from before the id was sent.
      const isEcho = this.#sent.isEcho(id)
      if (isEcho && !once) return this.#count('duplicate')
      if (isEcho && !(await this.#store.has(ids[0]))) return once?.answer(undefined)
      let claim: Claim<Transaction>
      do {
        const pending = this.#claim(ids, false, call)
        claim = this.#store.isSynchronous ? (pending as Claim<Transaction>) : await pending
      } while (call?.shouldWait(claim) && (await call.pause(claim)))
      const [verdict] = claim.verdicts
      if (verdict === 'claimed') {
        await handleClaimed(this.#store, claim, handler, call, once)
        this.#sent.unmark(ids)
      }
      const answer = once?.answer(claim.results?.[0])
      const outcome = this.#count(verdict === 'claimed' ? 'handled' : verdict)
      return once ? answer : outcome
    } catch (error) {
      this.#counts.failed++
      throw error
    } finally {
      this.#end(call)
    }
  }

  #claim(
    ids: MessageId[],
    ordered: boolean,
    call: Call | undefined,
  ): Claim<Transaction> | Promise<Claim<Transaction>> {
    return call ? call.claim(this.#store, ids, ordered) : this.#store.claim(ids, { ordered })
  }

  #requireExact(method: string): void {
    if (this.#settings.mode === 'exact') return
    throw new TypeError(`${method} needs mode 'exact': a Bloom filter keeps no ids`)
  }

  #begin(options: ReceiveOptions | undefined): Call | undefined {
    const isPlain = options === undefined && this.#observers.size === 0
    const call = isPlain || this.#closed ? undefined : new Call(options)
    this.#enter()
    return call
  }

  #end(call: Call | undefined): void {
    if (call) {
      call.end()
      const { lateRelease, startMs, handlerMs } = call
      if (lateRelease) this.#lateReleases.add(lateRelease)
      lateRelease?.then(() => this.#lateReleases.delete(lateRelease))
      for (const observer of this.#observers) {
        const report = { durationMs: performance.now() - startMs, handlerMs }
        // Apart from the call, whose outcome an observer that throws must not change.
        queueMicrotask(() => observer(report))
      }
    }
    this.#leave()
  }

  async #whileOpen<Result>(work: () => Result | Promise<Result>): Promise<Result> {
    this.#enter()
    try {
      return await work()
    } finally {
      this.#leave()
    }
  }

  #enter(): void {
    if (this.#closed) throw new InboxClosedError('The Inbox is closed')
    this.#counts.inFlight++
  }

  #leave(): void {
    if (--this.#counts.inFlight === 0) this.#onIdle?.()
  }

  #count<Outcome extends InboxOutcome>(outcome: Outcome): Outcome {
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

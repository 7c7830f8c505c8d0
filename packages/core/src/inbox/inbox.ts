import type { JsonForm } from '../common/json.js'
import { requireFunction, requireObject, requireQuery } from '../common/options.js'
import { SystemClock } from '../common/system-clock.js'
import type { MessageId } from '../dedup/config.js'
import { distinctIds, ownCopy } from './batch.js'
import { requireTimeout } from './call.js'
import { CallPath } from './call-path.js'
import type { Transact } from './caller-claim.js'
import { Consumer } from './consume/consumer.js'
import { type ConsumeOptions, readOptions, type SourceMessage } from './consume/options.js'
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
import { DEFAULT_WAIT_MS, OnceCall } from './once.js'
import { RouteAccess } from './route-access.js'
import type { CallerTransaction, Claim, OpenStore, SeenStore, StoreSettings } from './seen-store.js'
import { SentMarks } from './sent-marks.js'
import {
  defaultsFor,
  type InboxConfig,
  type InboxSettings,
  type OwnSettings,
  readConfig,
  settingsInForce,
} from './settings.js'

const DEFAULT_HANDLER_TIMEOUT_MS = 5 * 60_000
const FIXED_IN_EXACT_MODE = ['mode'] as const
const FIXED_IN_BLOOM_MODE = ['mode', 'maxTrackedMessages', 'falsePositiveRate'] as const

/** What an HTTP route may ask of an Inbox, beyond its public methods. */
export let routeAccess: <Transaction>(
  inbox: Inbox,
  transact: Transact<Transaction> | undefined,
) => RouteAccess<Transaction>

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
  readonly #path: CallPath<Transaction>
  readonly #closing = new AbortController()
  #namespace: string | undefined
  #own: OwnSettings
  #settings: InboxSettings
  /** The store's settings that `#settings` was made from. */
  #stored: StoreSettings
  /** Whether the retention is a default that the user did not choose. */
  #hasDefaultRetention = false
  #raising: Promise<void> | undefined

  static {
    routeAccess = (inbox, transact) => {
      if (!(#store in Object(inbox))) throw new TypeError('inbox must be an open Inbox')
      inbox.#requireExact('An idempotent route')
      const raise = (retentionMs: number) => inbox.#raiseDefaultRetention(retentionMs)
      return new RouteAccess(inbox.#store, inbox.#path, transact, raise)
    }
  }

  private constructor(
    store: OpenStore<Transaction>,
    own: OwnSettings,
    now: () => number,
    handlerTimeoutMs: number,
  ) {
    this.#store = store
    this.#own = own
    this.#stored = store.settings
    this.#settings = settingsInForce(own, this.#stored)
    this.#sent = new SentMarks(() => this.#settings, now)
    this.#path = new CallPath(store, this.#sent, handlerTimeoutMs)
  }

  /**
   * Resolves once the stored ids are restored. An omitted cap, retention or expiry is the stored one.
   *
   * @throws {TypeError | RangeError} For a bad setting, or Bloom mode with a store.
   * @throws An error named `StoreDamagedError`, `StoreVersionError`, `StoreUnsafeError` or
   * `StoreFailedError`.
   */
  static open<Transaction = unknown>(
    options: InboxOptions<Transaction> & { store: SeenStore<Transaction> },
  ): Promise<Inbox<Transaction>>
  /** Without a store, handlers get no transaction. */
  static open<Transaction = unknown>(
    options?: InboxOptions<Transaction>,
  ): Promise<Inbox<Transaction | undefined>>
  static async open<Transaction>({
    store,
    defaults = {},
    now: givenNow,
    handlerTimeoutMs = DEFAULT_HANDLER_TIMEOUT_MS,
    ...config
  }: InboxOptions<Transaction> = {}): Promise<Inbox<Transaction>> {
    if ('open' in config) throw new TypeError('Give the store as { store }')
    // A bare datastore may have an `open` too.
    if (store !== undefined && (typeof store?.open !== 'function' || 'queryKeys' in store)) {
      throw new TypeError(
        'store must be a SeenStore, as from postgresStore(), sqliteStore(), redisStore() or datastoreStore()',
      )
    }
    const clock = new SystemClock()
    const now = givenNow === undefined ? clock.now : givenNow
    requireFunction('now', now)
    requireTimeout('handlerTimeoutMs', handlerTimeoutMs)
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
    const inbox: Inbox<Transaction> = new Inbox(
      opened as OpenStore<Transaction>,
      own,
      now,
      handlerTimeoutMs,
    )
    inbox.#namespace = store?.namespace
    inbox.#hasDefaultRetention =
      given.retentionMs === undefined &&
      defaults.retentionMs === undefined &&
      opened.settings.retentionMs === context.defaults.retentionMs
    clock.onStep = (untilMs, stepMs) => {
      opened.postpone?.(untilMs, stepMs)
      inbox.#sent.postpone(untilMs, stepMs)
    }
    return inbox
  }

  /** What is in force, whether it was given, stored or a default. */
  get settings(): Readonly<InboxSettings> {
    if (this.#store.settings !== this.#stored) this.#adoptSettings()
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
    // Not `async`, which would cost every message two more promises.
    try {
      const ids = [ownCopy(id)]
      this.#path.checkHandler(handler)
      return this.#path.deliver({
        ids,
        limits: options,
        handle: (context) => handler(context),
        answer: (outcomes) => outcomes[0],
      })
    } catch (error) {
      return Promise.reject(error)
    }
  }

  /**
   * Calls `handler` if the id is new, and resolves with its result, as it comes back from JSON. Every
   * repeat gets that same result, and waits for it if the handler is still running.
   *
   * @example
   * const receipt = await inbox.once(request.key, () => charge(request), { fingerprint })
   *
   * @throws An error named `IdConflictError` if the id was handled with another fingerprint.
   * @throws An error named `ResultNotKeptError` for a result that JSON cannot hold in 64 KiB.
   * @throws An error named `IdBusyError` after a wait of 45 s, unless `waitMs` or `timeoutMs` is given.
   * @throws What `receive` throws. A repeat that was waiting then runs its own handler.
   */
  async once<Result>(
    id: MessageId,
    handler: (context: HandlerContext<Transaction>) => Result,
    options: OnceOptions = {},
  ): Promise<JsonForm<Awaited<Result>>> {
    requireObject('options', options)
    const defaultWaitMs = options.timeoutMs === undefined ? DEFAULT_WAIT_MS : Infinity
    const { fingerprint, waitMs = defaultWaitMs, ...limits } = options
    this.#requireExact('once')
    if (!this.#store.keepsResults) throw new TypeError('once needs a store that keeps results')
    const once = new OnceCall(fingerprint, waitMs)
    const ids = [ownCopy(id)]
    this.#path.checkHandler(handler)
    return this.#path.deliver({
      ids,
      limits: { ...limits, waitMs },
      handle: (context) => handler(context),
      keep: (result, claim) => once.keep({ result }, claim),
      answer: ([outcome], stored) =>
        once.answer(outcome, stored).result as JsonForm<Awaited<Result>>,
    })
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
    const { ids: distinct, firstIndexes, positions } = distinctIds(ids)
    const given = [...ids]
    this.#path.checkHandler(handler)
    return this.#path.deliver({
      ids: distinct,
      positions,
      ordered,
      limits,
      handle(context, verdicts) {
        const indexes = firstIndexes.filter((_, position) => verdicts[position] === 'claimed')
        const fresh = indexes.map((index) => given[index])
        return handler(fresh, indexes, context)
      },
      answer: (outcomes) => outcomes,
    })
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
    requireQuery(transaction)
    this.#path.checkHandler(handler)
    const join = this.#store.join?.bind(this.#store)
    if (!join) throw new TypeError('This store cannot join a transaction')
    return this.#path.deliver({
      ids,
      claim: (ids) => join(transaction, ids) as Promise<Claim<Transaction>>,
      handle: () => handler(),
      answer([outcome]) {
        if (outcome === 'handled') return 'staged'
        return outcome === 'busy' ? outcome : 'duplicate'
      },
    })
  }

  /**
   * Handles a source's messages, each once and in its key's order, and acknowledges each after its
   * commit. A failure is tried again. Resolves when the source has ended and all its messages are
   * finished, or when the signal or `close` has stopped it.
   *
   * @example
   * await inbox.consume(source, ({ body }, { transaction }) => save(transaction, body), { signal })
   *
   * @throws What the source threw, or why a dead letter can never be stored, once the running
   * messages are finished.
   */
  async consume<Message extends SourceMessage>(
    source: AsyncIterable<Message>,
    handler: (message: Message, context: HandlerContext<Transaction>) => unknown,
    options: ConsumeOptions<Message> = {},
  ): Promise<void> {
    if (typeof source?.[Symbol.asyncIterator] !== 'function') {
      throw new TypeError('source must be an async iterable')
    }
    this.#path.checkHandler(handler)
    this.#requireExact('consume')
    const consumer = new Consumer(
      this.#path,
      this.#store,
      handler,
      readOptions(options, this.#namespace),
    )
    return this.#path.whileOpen(() => consumer.run(source, this.#closing.signal))
  }

  /** Whether a copy of the id would be a `'duplicate'` now. It renews nothing. */
  async has(id: MessageId): Promise<boolean> {
    const copy = ownCopy(id)
    this.#requireExact('has')
    return this.#path.whileOpen(() => this.#sent.has(copy) || this.#store.has(copy))
  }

  /**
   * Forgets a handled id and its result, so that its next copy is handled, and says whether it was
   * live. An id whose handler is still running is left alone.
   */
  async forget(id: MessageId): Promise<boolean> {
    const copy = ownCopy(id)
    this.#requireExact('forget')
    return this.#path.whileOpen(async () => {
      if (!this.#store.forget) throw new TypeError('This store cannot forget an id')
      const wasSent = this.#sent.forget(copy)
      return (await this.#store.forget(copy)) || wasSent
    })
  }

  /** Reports the times of each call that begins from now on. Returns a function that stops it. */
  observe(observer: (report: CallReport) => void): () => void {
    requireFunction('observer', observer)
    this.#path.observers.add(observer)
    return () => void this.#path.observers.delete(observer)
  }

  /**
   * Marks an outgoing id, at once, so that its echo is a duplicate. The mark stays in this
   * process unless `durable`; then it is in the store when the promise resolves.
   */
  async markSent(id: MessageId, { durable = false }: { durable?: boolean } = {}): Promise<void> {
    const copy = ownCopy(id)
    await this.#path.whileOpen(async () => {
      const renews = this.settings.expiry === 'last-seen'
      this.#sent.mark(copy)
      if (durable) await this.#store.record(copy)
      // A mark would hide a stored id's copies from the store, which must see them to renew it.
      if (durable || (renews && (await this.#store.has(copy)))) this.#sent.forget(copy)
    })
  }

  /**
   * Changes and stores the settings given, and keeps the ids that still fit. `null` clears one.
   *
   * @throws {TypeError | RangeError} For a bad setting, or one that would forget every id: another
   * mode, or another size in Bloom mode.
   */
  async reconfigure(config: InboxConfig): Promise<void> {
    const before = this.settings
    const { own, given } = readConfig(config, this.#own)
    const after = { ...before, ...own, ...given }
    const fixed = before.mode === 'exact' ? FIXED_IN_EXACT_MODE : FIXED_IN_BLOOM_MODE
    const changed = fixed.find((name) => after[name] !== before[name])
    if (changed) throw new RangeError(`Changing ${changed} would forget every id: open a new Inbox`)
    await this.#path.whileOpen(async () => {
      this.#own = own
      try {
        await this.#store.reconfigure(given)
        if (given.retentionMs !== undefined) this.#hasDefaultRetention = false
      } finally {
        this.#adoptSettings()
      }
    })
  }

  stats(): InboxStats {
    return { ...this.#sent.addTo(this.#store.stats?.()), ...this.#path.counts }
  }

  /** As in `stats()`, in constant time. */
  get evictedLive(): number {
    return (this.#store.evictedLive ?? 0) + this.#sent.evictedLive
  }

  /**
   * Stops each `consume`, and waits for the calls in flight. Those of `receiveWithin` get 10 s, and
   * then go on without it. Later calls reject with an error named `InboxClosedError`. The datastore or
   * Redis client stays open.
   *
   * @throws {TypeError} To a handler that awaits it. The Inbox closes all the same.
   */
  close(): Promise<void> {
    this.#closing.abort()
    return this.#path.close()
  }

  /** It is stored, so that the next `open` does not forget ids before a route can speak for them. */
  #raiseDefaultRetention(retentionMs: number): Promise<void> | undefined {
    if (this.#raising || !this.#hasDefaultRetention) return this.#raising
    if (this.settings.retentionMs >= retentionMs) return undefined
    this.#raising = this.reconfigure({ retentionMs }).finally(() => {
      this.#raising = undefined
    })
    return this.#raising
  }

  #adoptSettings(): void {
    this.#stored = this.#store.settings
    this.#settings = settingsInForce(this.#own, this.#stored)
    this.#sent.reconfigure()
  }

  #requireExact(method: string): void {
    if (this.#settings.mode === 'exact') return
    throw new TypeError(`${method} needs mode 'exact': a Bloom filter keeps no ids`)
  }
}

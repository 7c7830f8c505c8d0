import { outwait } from '../common/callbacks.js'
import { GroupedWrites } from '../common/grouped-writes.js'
import {
  requireChoice,
  requireCount,
  requireFunction,
  requireObject,
  withDefaults,
} from '../common/options.js'
import { MemoryOutboxStore } from './memory-store.js'
import { newDeadLetter, newMessage, newMessages, requireName, userMessage } from './messages.js'
import {
  MOST_READ_BYTES,
  type NewMessage,
  type OpenOutboxStore,
  type OutboxStats,
} from './outbox-store.js'
import type {
  AddOptions,
  DeliverOptions,
  ListOptions,
  OutboxOptions,
  OutboxPage,
  OutgoingMessage,
  Send,
  Sender,
  SendReport,
  SynchronousAddOptions,
} from './outbox-types.js'
import { RunningSender } from './sender.js'

const MOST_LISTED = 10_000
const AWAITS_ITSELF =
  'A send cannot await stop() or close(), which wait for that send. The sender stops once it has ended'

/** The Outbox was used after `close`. */
export class OutboxClosedError extends Error {
  override name = 'OutboxClosedError'
}

/**
 * Keeps messages that commit together with your own writes, and sends each until it is done.
 *
 * @example
 * const outbox = await Outbox.open({ store: postgresStore(pool, { namespace: 'orders' }) })
 * await outbox.add({ key: order.id, body: { paid: order.id } }, { transaction })
 * const sender = outbox.deliver(({ id, body }, { signal }) => publish(id, body, signal))
 */
export class Outbox<Body = unknown> {
  readonly #store: OpenOutboxStore
  readonly #senders = new Set<RunningSender<Body>>()
  readonly #observers = new Set<(report: SendReport) => void>()
  readonly #calls = new Set<Promise<unknown>>()
  readonly #removals = new GroupedWrites<{ id: string; wasStored: boolean }>(async (removals) => {
    const stored = new Set(await this.#store.remove(removals.map(({ id }) => id)))
    for (const removal of removals) removal.wasStored = stored.delete(removal.id)
  })
  #closing: Promise<void> | undefined
  #isClosed = false

  private constructor(store: OpenOutboxStore) {
    this.#store = store
  }

  /**
   * @throws {TypeError} For a store that is not PostgreSQL or SQLite.
   * @throws An error named `StoreVersionError`, `StoreDamagedError` or `StoreFailedError`.
   */
  static async open<Body = unknown>(options: OutboxOptions = {}): Promise<Outbox<Body>> {
    if ('open' in Object(options)) throw new TypeError('Give the store as { store }')
    const { store } = withDefaults<OutboxOptions>({ store: undefined }, options)
    if (store === undefined) return new Outbox(new MemoryOutboxStore())
    if (typeof store?.openOutbox !== 'function') {
      const name = Object(store).name ?? 'this store'
      throw new TypeError(
        `An Outbox cannot be kept in ${name}. Give postgresStore(), sqliteStore(), or no store for memory`,
      )
    }
    return new Outbox(await store.openOutbox())
  }

  /**
   * Stores messages, all or none, and gives their ids. With a transaction they are sent only once it
   * has committed. In one of SQLite it returns and throws synchronously. A message whose id is still
   * pending or dead is left out.
   *
   * @throws {TypeError | RangeError} For a bad message, or a transaction that the store cannot join.
   * One that is given as `undefined` or `null` throws synchronously, unless the Outbox is in memory.
   */
  add(message: OutgoingMessage<Body>, options?: AddOptions): Promise<string>
  add(messages: readonly OutgoingMessage<Body>[], options?: AddOptions): Promise<string[]>
  add(message: OutgoingMessage<Body>, options: SynchronousAddOptions): string
  add(messages: readonly OutgoingMessage<Body>[], options: SynchronousAddOptions): string[]
  add(
    given: OutgoingMessage<Body> | readonly OutgoingMessage<Body>[],
    options: { transaction?: object } = {},
  ): string | string[] | Promise<string | string[]> {
    // In memory no transaction can be meant, and a handler's is undefined there.
    if (!(this.#store instanceof MemoryOutboxStore)) refuseMissingTransaction(options)
    const write = (): string | string[] | Promise<string | string[]> => {
      const transaction = transactionOf(options)
      const messages = isList(given) ? newMessages(given) : [newMessage(given, 'message')]
      const ids = isList(given) ? messages.map(({ id }) => id) : messages[0].id
      const written = this.#store.add(withoutRepeats(messages), transaction)
      return written ? written.then(() => ids) : ids
    }
    // Nobody awaits it in a synchronous transaction, which a rejection would therefore not undo.
    if (typeof Object(options?.transaction ?? options).prepare !== 'function')
      return this.#change(write)
    this.#requireOpen()
    const ids = write()
    this.#notify()
    return ids
  }

  /**
   * Stores a dead letter, as `inbox.consume` does. It is never sent, and stays until it is discarded.
   *
   * @throws {TypeError} If its id is taken by an outgoing message, or by a letter with another `to`.
   */
  addDead(
    message: Omit<OutgoingMessage<Body>, 'delayMs'>,
    { attempts, error }: { attempts: number; error: unknown },
  ): Promise<void> {
    return this.#whileOpen(async () => {
      requireCount('attempts', attempts)
      const letter = newDeadLetter(message, attempts, error)
      await this.#store.add([letter], undefined)
      if (await this.#store.hasDeadLetter(letter.id, letter.to)) return
      throw new TypeError(
        "Its id is taken by an outgoing message, or by another Inbox's dead letter. Give each Inbox's dead letters a namespace of their own",
      )
    })
  }

  /**
   * Calls `send` for each message that is due, until it is stopped. A message is done when `send`
   * resolves. It may be sent again after a crash, with the same id.
   *
   * @throws {TypeError | RangeError} For a bad option.
   */
  deliver(send: Send<Body>, options: DeliverOptions<Body> = {}): Sender {
    this.#requireOpen(this.#closing !== undefined)
    const sender = new RunningSender(this.#store, send, options, this.#observers)
    this.#senders.add(sender)
    void sender.stopped.then(() => this.#senders.delete(sender))
    return { stop: () => outwait(sender.stop(), [sender.sends], AWAITS_ITSELF) }
  }

  /** For a sender with `ackTimeoutMs`: the message is done. False for a repeated or unknown id. */
  acknowledge(id: string): Promise<boolean> {
    return this.discard(id)
  }

  /** Removes a pending or dead message, so that its key moves on. A send under way is not recalled. */
  discard(id: string): Promise<boolean> {
    return this.#change(async () => {
      requireName('id', id)
      const removal = { id, wasStored: false }
      await this.#removals.add(removal)
      return removal.wasStored
    })
  }

  /**
   * Makes a message due now, and a dead one pending with no attempts. False for an unknown id.
   *
   * @throws {TypeError} For a dead letter, which is an incoming message.
   */
  retry(id: string): Promise<boolean> {
    return this.#change(async () => {
      requireName('id', id)
      const retried = await this.#store.retry(id)
      if (retried !== 'dead-letter') return retried
      throw new TypeError(
        `${JSON.stringify(id)} is a dead letter, which no sender takes. Replay it with inbox.receive(id, handler), and then discard it`,
      )
    })
  }

  /** Makes all of a recipient's pending messages due now, and counts those that were not. */
  sendNow(to: string): Promise<number> {
    return this.#change(() => {
      requireName('to', to)
      return this.#store.sendNow(to)
    })
  }

  /** A page of messages, oldest first. For the page after it, give its `next` as `after`. */
  list(options: ListOptions): Promise<OutboxPage<Body>> {
    return this.#whileOpen(async () => {
      const defaults = { state: undefined as never, limit: 100, after: '0' }
      const { state, limit, after } = withDefaults<Required<ListOptions>>(defaults, options ?? {})
      requireChoice('state', state, ['pending', 'dead'])
      requireCount('limit', limit, MOST_LISTED)
      if (!/^\d{1,15}$/.test(after)) throw new TypeError("after must be a page's next")
      const stored = await this.#store.list({ state, limit, afterSeq: Number(after) })
      // A store may count the bytes of UTF-8, of which a character has up to three.
      const bytes = stored.reduce((sum, { body }) => sum + 3 * body.length, 0)
      const isFull = stored.length === limit || bytes >= MOST_READ_BYTES
      const next = isFull ? `${stored.at(-1)?.seq}` : undefined
      return Object.defineProperty(stored.map(userMessage<Body>), 'next', { value: next })
    })
  }

  stats(): Promise<OutboxStats> {
    return this.#whileOpen(() => this.#store.stats())
  }

  /** Reports each send of this Outbox's own senders. Returns a function that stops it. */
  observe(observer: (report: SendReport) => void): () => void {
    requireFunction('observer', observer)
    this.#observers.add(observer)
    return () => void this.#observers.delete(observer)
  }

  /**
   * Stops the senders, and waits for the sends and calls in flight. Later calls reject with an
   * `OutboxClosedError`. The pool or database stays open.
   *
   * @throws {TypeError} To a send that awaits it. The Outbox closes all the same.
   */
  close(): Promise<void> {
    this.#closing ??= this.#close()
    const sends = [...this.#senders].map(({ sends }) => sends)
    return outwait(this.#closing, sends, AWAITS_ITSELF)
  }

  /** The sends in flight may still add and acknowledge. */
  async #close(): Promise<void> {
    if (this.#senders.size > 0) await Promise.all([...this.#senders].map((each) => each.stop()))
    this.#isClosed = true
    await Promise.allSettled(this.#calls)
  }

  /** For a call that may make a message due. */
  #change<Result>(work: () => Result | Promise<Result>): Promise<Result> {
    return this.#whileOpen(async () => {
      const result = await work()
      this.#notify()
      return result
    })
  }

  async #whileOpen<Result>(work: () => Result | Promise<Result>): Promise<Result> {
    this.#requireOpen()
    const call = Promise.resolve(work())
    this.#calls.add(call)
    try {
      return await call
    } finally {
      this.#calls.delete(call)
    }
  }

  #notify(): void {
    for (const sender of this.#senders) sender.notify()
  }

  #requireOpen(isClosed = this.#isClosed): void {
    if (isClosed) throw new OutboxClosedError('The Outbox is closed')
  }
}

/** It throws at once, since the caller may be in a synchronous transaction. */
function refuseMissingTransaction(options: { transaction?: object }): void {
  if (!('transaction' in Object(options))) return
  if (options.transaction !== undefined && options.transaction !== null) return
  throw new TypeError(
    `transaction is ${options.transaction}, so no rollback would undo the message. Give an open transaction, or leave the option out to commit the message by itself`,
  )
}

function transactionOf(options: { transaction?: object }): object | undefined {
  // One with no members of its own would pass for no options, and the messages would commit alone.
  if ('query' in Object(options) || 'prepare' in Object(options)) {
    throw new TypeError('Give the transaction as { transaction }')
  }
  const { transaction } = withDefaults<typeof options>({ transaction: undefined }, options)
  if (transaction !== undefined) requireObject('transaction', transaction)
  return transaction
}

function isList<Item>(value: Item | readonly Item[]): value is readonly Item[] {
  return Array.isArray(value)
}

function withoutRepeats(messages: NewMessage[]): NewMessage[] {
  const ids = new Set<string>()
  return messages.filter(({ id }) => !ids.has(id) && ids.add(id))
}

import { watchSignal } from '../../common/abort-signals.js'
import { withDeadline } from '../../common/deadline.js'
import { requireMethods } from '../../common/options.js'
import { backoffMs, isPermanent, PermanentError } from '../../common/retries.js'
import { checkId, type MessageId } from '../../dedup/config.js'
import { MAX_KEY_LENGTH } from '../../keys/shape.js'
import { isThenable } from '../call.js'
import type { CallPath } from '../call-path.js'
import type { HandlerContext } from '../inbox-types.js'
import type { OpenStore } from '../seen-store.js'
import type { ConsumeSettings, SourceMessage } from './options.js'
import { type Entry, type Result, Schedule } from './schedule.js'
import { runTurn, type TurnEnd } from './turn.js'

/** It reads ahead by twice what can run, within these. */
const READ_AHEAD = [256, 10_000]
/** For a promise of the source's, which a dead connection could leave unsettled. */
const SOURCE_TIMEOUT_MS = 10_000
/** The Outbox refuses the letter itself, or is closed, so no later try could store it. */
const LASTING_REFUSALS = ['TypeError', 'RangeError', 'OutboxClosedError']

/** A message, from when it is read until it is acknowledged or handed back. */
interface Held<Message> {
  message: Message
  /** As they were read, since the handler may change the message. */
  id: MessageId
  key: string | undefined
  /** Why it cannot be handled at all. */
  flaw: Error | undefined
  lastError?: unknown
  isDone: boolean
}

/** One call of `consume`. It does the reading, the waiting and the calls that its Schedule decides. */
export class Consumer<Transaction, Message extends SourceMessage> {
  readonly #path: CallPath<Transaction>
  readonly #store: OpenStore<Transaction>
  readonly #handler: (message: Message, context: HandlerContext<Transaction>) => unknown
  readonly #settings: ConsumeSettings<Message>
  readonly #schedule: Schedule<Held<Message>>
  readonly #readAhead: number
  /** In the source's order. */
  readonly #held = new Set<Held<Message>>()
  /** After `'broken'` no retry is waited for, and after `'stopped'` nothing starts. */
  #state: 'reading' | 'ended' | 'broken' | 'stopped' = 'reading'
  #failure: { error: unknown } | undefined
  #isAsking = false
  #acksInFlight = 0
  #onChange: (() => void) | undefined
  #onRoom: (() => void) | undefined

  constructor(
    path: CallPath<Transaction>,
    store: OpenStore<Transaction>,
    handler: (message: Message, context: HandlerContext<Transaction>) => unknown,
    settings: ConsumeSettings<Message>,
  ) {
    const { concurrency, maxAttempts, backoff } = settings
    const groupSize = store.sharesTransactions ? settings.groupSize : 1
    this.#path = path
    this.#store = store
    this.#handler = handler
    this.#settings = settings
    this.#readAhead = Math.min(Math.max(2 * concurrency * groupSize, READ_AHEAD[0]), READ_AHEAD[1])
    this.#schedule = new Schedule({
      concurrency,
      groupSize,
      maxAttempts,
      backoffMs: (failures) => backoffMs(backoff, failures, Math.random()),
      random: Math.random,
    })
  }

  async run(source: AsyncIterable<Message>, closing: AbortSignal): Promise<void> {
    const signals = [closing, this.#settings.signal ?? closing]
    if (signals.some(({ aborted }) => aborted)) return
    const iterator = source[Symbol.asyncIterator]()
    const unwatchers = signals.map((signal) => watchSignal(signal, () => this.#enter('stopped')))
    const extending = setInterval(() => this.#extendAll(), this.#settings.extendEveryMs)
    void this.#read(iterator)
    await this.#dispatch()
    this.#enter('stopped')
    clearInterval(extending)
    for (const unwatch of unwatchers) unwatch()
    await Promise.all([...this.#held].map(({ message }) => this.#tell(message, 'handBack')))
    // Only now, since ending a source may close what the acknowledgements needed.
    const endSource = async (): Promise<unknown> => iterator.return?.()
    // A generator that waits for its next message returns only after that.
    if (this.#isAsking) endSource().catch(() => {})
    else await bounded('Ending the source', endSource).catch((error) => this.#fail(error))
    if (this.#failure) throw this.#failure.error
  }

  async #read(iterator: AsyncIterator<Message>): Promise<void> {
    const isReading = (): boolean => this.#state === 'reading'
    try {
      while (isReading()) {
        this.#isAsking = true
        const { done, value } = await iterator.next()
        this.#isAsking = false
        if (done) return this.#enter('ended')
        if (!isReading()) return await this.#tell(value, 'handBack')
        this.#admit(value)
        if (this.#held.size < this.#readAhead) continue
        await new Promise<void>((resolve) => {
          this.#onRoom = resolve
        })
      }
    } catch (error) {
      this.#isAsking = false
      if (isReading()) this.#fail(error)
    }
  }

  #admit(message: Message): void {
    requireMethods('A message', message, ['ack'])
    const { id } = message
    const held: Held<Message> = { message, id, key: undefined, flaw: undefined, isDone: false }
    this.#held.add(held)
    if (this.#settings.deadLetters && ArrayBuffer.isView(id)) {
      throw new TypeError("With deadLetters, a message's id must be a string, as an Outbox's is")
    }
    try {
      held.key = keyOf(message)
      checkId(id)
    } catch (cause) {
      // The broker would bring it back after every restart, so it is set aside if it can be.
      if (!this.#settings.deadLetters) throw cause
      held.flaw = new PermanentError(`The message's ${(cause as Error).message}`)
    }
    this.#schedule.add(held, held.key, held.flaw !== undefined)
    this.#onChange?.()
  }

  async #dispatch(): Promise<void> {
    const schedule = this.#schedule
    for (;;) {
      // Messages that have arrived together are read first, and a synchronous store lets others run.
      await new Promise((resolve) => (globalThis.setImmediate ?? setTimeout)(resolve))
      while (this.#state !== 'stopped') {
        const turn = schedule.take(performance.now())
        if (turn.length === 0) break
        void this.#runAndSettle(turn)
      }
      const waitsForRetries = this.#state === 'reading' || this.#state === 'ended'
      const hasMore = this.#state === 'reading' || (waitsForRetries && this.#held.size > 0)
      if (schedule.running + this.#acksInFlight === 0 && !hasMore) return
      await this.#untilChange(waitsForRetries ? schedule.nextDueMs : Infinity)
    }
  }

  async #untilChange(dueMs: number): Promise<void> {
    let timer: ReturnType<typeof setTimeout> | undefined
    await new Promise<void>((resolve) => {
      this.#onChange = resolve
      if (dueMs < Infinity) timer = setTimeout(resolve, Math.max(0, dueMs - performance.now()) + 1)
    })
    clearTimeout(timer)
  }

  async #runAndSettle(turn: Entry<Held<Message>>[]): Promise<void> {
    const { results, error } = await (turn[0].isDead ? this.#bury(turn[0]) : this.#handle(turn))
    this.#schedule.settle(turn, results, performance.now())
    for (const [at, { item }] of turn.entries()) {
      const result = results[at]
      const hasFailed = result === 'failed' || result === 'failed-for-good'
      if (result === 'done') this.#acknowledge(item)
      if (hasFailed) item.lastError = error
      // An outage that failed a whole group is reported once.
      if (hasFailed || (result === 'outage' && (at === 0 || results[0] !== result)))
        this.#report(error, item.message)
    }
    this.#onChange?.()
  }

  async #handle(turn: Entry<Held<Message>>[]): Promise<TurnEnd> {
    const { flaw } = turn[0].item
    if (flaw) return { results: ['failed-for-good'], error: flaw }
    const ids = turn.map(({ item }) => item.id)
    const end = await runTurn(this.#path, ids, (at, context) =>
      this.#handler(turn[at].item.message, context),
    )
    const failedAt = end.results.indexOf('failed')
    if (failedAt !== -1) end.results[failedAt] = await this.#judge(end.error, ids[failedAt])
    return end
  }

  /** Without dead letters a failure of any kind is tried again, since nothing may be dropped. */
  async #judge(error: unknown, id: MessageId): Promise<Result> {
    if (!this.#settings.deadLetters) return 'failed'
    if (isPermanent(error)) return 'failed-for-good'
    try {
      // A handler can be the first to meet an outage, and give it any error of its own.
      await this.#store.has(id)
      return 'failed'
    } catch {
      return 'outage'
    }
  }

  async #bury({ item, attempts }: Entry<Held<Message>>): Promise<TurnEnd> {
    const id = letterId(item.id)
    const key = item.key?.slice(0, MAX_KEY_LENGTH) || undefined
    try {
      const letter = { id, key, to: this.#settings.namespace, body: item.message.body ?? null }
      await this.#settings.deadLetters?.addDead(letter, { attempts, error: item.lastError })
      return { results: ['done'] }
    } catch (cause) {
      const which = id === undefined ? 'A message' : `Message ${JSON.stringify(id)}`
      const holds = item.key === undefined ? '' : ` and holds back key ${JSON.stringify(key ?? '')}`
      const text = `${which} could not be stored as a dead letter, so it stays unacknowledged${holds}`
      const error = new Error(`${text}: ${Object(cause).message ?? cause}`, { cause })
      // Its key's later messages would fill the read-ahead, and then hold up every key, unseen.
      if (this.#state !== 'stopped' && LASTING_REFUSALS.includes(Object(cause).name))
        this.#fail(error)
      return { results: ['outage'], error }
    }
  }

  #acknowledge(held: Held<Message>): void {
    held.isDone = true
    this.#acksInFlight++
    void this.#tell(held.message, 'ack').then(() => {
      this.#acksInFlight--
      this.#held.delete(held)
      this.#onRoom?.()
      this.#onChange?.()
    })
  }

  #extendAll(): void {
    for (const { message, isDone } of this.#held) {
      if (!isDone && message.extend) void this.#tell(message, 'extend')
    }
  }

  /** It never rejects: whatever the broker missed, the Inbox recognises the next copy. */
  async #tell(message: Message, method: 'ack' | 'extend' | 'handBack'): Promise<void> {
    try {
      const told = message[method]?.()
      if (isThenable(told)) await bounded(`A message's ${method}()`, () => told)
    } catch (error) {
      this.#report(error, message)
    }
  }

  #report(error: unknown, message: Message): void {
    const report = async (): Promise<void> => this.#settings.onError(error, message)
    // A fault in the reporting must not stop the messages.
    report().catch(() => {})
  }

  #fail(error: unknown): void {
    this.#failure ??= { error }
    this.#enter('broken')
  }

  #enter(state: 'ended' | 'broken' | 'stopped'): void {
    if (this.#state !== 'stopped') this.#state = state
    this.#onChange?.()
    this.#onRoom?.()
  }
}

function keyOf({ key }: SourceMessage): string | undefined {
  if (key === undefined || key === null) return undefined
  if (typeof key === 'string' || typeof key === 'number') return `${key}`
  throw new TypeError(`key must be a string or a number; got ${typeof key}`)
}

/** A flawed message keeps what it can of its id, so that its copies make one dead letter. */
function letterId(id: unknown): string | undefined {
  const text =
    ['string', 'number', 'bigint'].includes(typeof id) && !Number.isNaN(id) ? `${id}` : ''
  return text !== '' && text.length <= MAX_KEY_LENGTH ? text : undefined
}

function bounded(what: string, work: () => unknown): Promise<unknown> {
  return withDeadline({ timeoutMs: SOURCE_TIMEOUT_MS, what }, work)
}

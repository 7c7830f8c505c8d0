import { watchSignal } from '../../common/abort-signals.js'
import { StoreFailedError } from '../../inbox/store-errors.js'
import {
  Connection,
  type PostgresClient,
  type PostgresPool,
  type Reply,
  sqlState,
} from './connection.js'
import { Gridlock, NESTING } from './gridlock.js'
import { Waiters } from './waiters.js'
import { Watchdog } from './watchdog.js'

export interface Turn<Client extends PostgresClient> {
  connection: Connection<Client>
  /** The last reply to the opening, if that has been sent. */
  opened?: Reply
}

interface Waiter<Client extends PostgresClient> {
  opening: string | undefined
  signal: AbortSignal | undefined
  /** The counts of turns and of checks when it came. */
  afterTurn: number
  afterCheck: number
  resolve(turn: Turn<Client>): void
  reject(error: unknown): void
  unwatch: (() => void) | undefined
}

const MOST_WAITERS = 1_000_000
/** Behind a pooler others wait unseen, so a connection is handed on for only so long. */
const LONGEST_CHAIN_MS = 100
/** When every handler has kept its connection idle this long, they may all await a second one. */
const STALL_MS = 30_000
/** The same, for the handlers that took over from ones that had stalled. */
const SECOND_STALL_MS = 2000

/**
 * Borrows from the user's pool, for calls that queue here. It asks for no more than the pool can
 * give, so that the pool's other users never queue behind a backlog of messages.
 */
export class Connections<Client extends PostgresClient = PostgresClient> {
  readonly timeoutMs: number
  readonly #pool: PostgresPool<Client>
  readonly #watchdog: Watchdog
  readonly #gridlock: Gridlock
  readonly #waiters = new Waiters<Waiter<Client>>()
  /** With the number of each one's present turn. */
  readonly #held = new Map<Connection<Client>, number>()
  #asked = 0
  #turns = 0
  /** Time is counted in checks, so that a process which stalled does not blame the server. */
  readonly #checkMs: number
  #checks = 0
  #progressAtCheck = 0
  #queryAtCheck = 0
  /** The counts of turns and of checks when calls were last refused for a stall. */
  #stall: { turn: number; check: number } | undefined
  #timer: ReturnType<typeof setInterval> | undefined

  constructor(pool: PostgresPool<Client>, timeoutMs: number) {
    this.#pool = pool
    this.timeoutMs = timeoutMs
    this.#watchdog = new Watchdog(timeoutMs)
    this.#gridlock = Gridlock.of(pool)
    this.#checkMs = Math.min(timeoutMs / 10, 1000)
  }

  /**
   * `opening` begins a transaction, and may be sent with the end of the one before. So it must be
   * brief, wait for no lock, and be harmless to roll back.
   */
  borrow(signal?: AbortSignal, opening?: string): Promise<Turn<Client>> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted()
      if (this.#waiters.size >= MOST_WAITERS)
        throw noConnection(`${MOST_WAITERS} calls are waiting`)
      const waiter: Waiter<Client> = {
        opening,
        signal,
        afterTurn: this.#turns,
        afterCheck: this.#checks,
        resolve,
        reject,
        unwatch: signal && watchSignal(signal, () => this.#refuse(waiter, signal.reason)),
      }
      this.#waiters.addLast(waiter)
      this.#ask()
    })
  }

  /** If `work` fails, what it began is rolled back. */
  async use<Result>(work: (connection: Connection<Client>) => Promise<Result>): Promise<Result> {
    const { connection } = await this.borrow()
    try {
      const result = await work(connection)
      connection.giveBack()
      return result
    } catch (error) {
      await connection.abandon(error)
      throw error
    }
  }

  /**
   * Sends `ending`, whose last statement is `COMMIT`, and gives up the connection. Says whether it
   * committed. Only with the transaction's id can the next opening go in the same round trip.
   */
  async commit(connection: Connection<Client>, ending: string, xid?: string): Promise<boolean> {
    const next = xid === undefined ? undefined : this.#takeNext(connection)
    try {
      const replies = await this.#end(connection, ending, next)
      // The COMMIT of a failed transaction gives no error, and says ROLLBACK.
      return replies.some(({ command }) => command === 'COMMIT')
    } catch (error) {
      if (!next || sqlState(error) === undefined) {
        await connection.abandon(error)
        throw error
      }
      // The error may be the opening's. Only the server knows.
      const { rows } = await connection
        .run<{ status: string }>(`ROLLBACK; SELECT txid_status(${xid}) AS status`)
        .catch((unknown: Error) => {
          connection.destroy()
          throw new StoreFailedError('PostgreSQL failed', unknown.message)
        })
      connection.giveBack()
      if (rows[0].status === 'committed') return true
      throw error
    }
  }

  /** Gives up the connection, and never fails. */
  async rollBack(connection: Connection<Client>): Promise<void> {
    try {
      await this.#end(connection, 'ROLLBACK', this.#takeNext(connection))
    } catch (error) {
      await connection.abandon(error)
    }
  }

  whyStalled(isInHandler: boolean): string | undefined {
    const others = (this.#pool.waitingCount ?? 0) - this.#asked
    if (others <= 0 || this.#isQuerying) return undefined
    // Its deadline may have come before a gridlock was ended. The next handlers must not meet it again.
    if (isInHandler) this.#gridlock.keepSpare()
    return `The pool is full, with ${others} more waiting for it. ${NESTING}`
  }

  get #isQuerying(): boolean {
    return [...this.#held.keys()].some(({ runningQueries }) => runningQueries > 0)
  }

  /** If it fails, the connection is still the caller's, and `next` waits again. */
  async #end(
    connection: Connection<Client>,
    ending: string,
    next: Waiter<Client> | undefined,
  ): Promise<Reply[]> {
    try {
      const replies = await connection.runAll(next ? `${ending}; ${next.opening}` : ending)
      if (next) {
        this.#progressAtCheck = this.#checks
        connection.lost = new AbortController()
        this.#grant(next, { connection, opened: replies.at(-1) })
      } else connection.giveBack()
      return replies
    } catch (error) {
      if (next) {
        next.opening = undefined
        this.#waiters.addFirst(next)
        if (next.signal?.aborted) this.#refuse(next, next.signal.reason)
        this.#ask()
      }
      throw error
    }
  }

  #takeNext(connection: Connection<Client>): Waiter<Client> | undefined {
    const next = this.#waiters.first
    if (next?.opening === undefined) return undefined
    const othersWait = (this.#pool.waitingCount ?? Infinity) > this.#asked
    if (othersWait || performance.now() - connection.borrowedAtMs > LONGEST_CHAIN_MS)
      return undefined
    this.#waiters.delete(next)
    return next
  }

  readonly #ask = (): void => {
    if (this.#waiters.size === 0) return
    this.#timer ??= setInterval(() => this.#check(), this.#checkMs).unref()
    const room = (this.#pool.options?.max ?? Infinity) - this.#held.size
    while (this.#asked < Math.min(this.#waiters.size, room) && this.#gridlock.mayAsk(this.#ask)) {
      this.#asked++
      this.#gridlock.asked++
      this.#pool.connect().then(
        (client) => this.#onClient(client),
        (error) => this.#onNoClient(error),
      )
    }
  }

  #onClient(client: Client): void {
    this.#asked--
    this.#gridlock.asked--
    const waiter = this.#waiters.first
    // It may have been asked for before the limit was set.
    if (!waiter || this.#gridlock.isAtLimit) {
      client.release()
      this.#gridlock.noteFree()
      this.#ask()
      return
    }
    const connection = new Connection(client, this.#watchdog, (isReusable) => {
      if (isReusable) this.#progressAtCheck = this.#checks
      this.#held.delete(connection)
      this.#gridlock.noteFree(connection)
      this.#ask()
    })
    this.#gridlock.noteHeld(connection)
    this.#waiters.delete(waiter)
    this.#grant(waiter, { connection })
  }

  #onNoClient(error: unknown): void {
    this.#asked--
    this.#gridlock.asked--
    const waiter = this.#waiters.first
    if (waiter) this.#refuse(waiter, noConnection(error))
    this.#gridlock.noteFree()
    this.#ask()
  }

  #grant(waiter: Waiter<Client>, turn: Turn<Client>): void {
    this.#held.set(turn.connection, ++this.#turns)
    waiter.unwatch?.()
    waiter.resolve(turn)
  }

  #refuse(waiter: Waiter<Client>, error: unknown): void {
    if (!this.#waiters.delete(waiter)) return
    waiter.unwatch?.()
    waiter.reject(error)
  }

  /** Queueing behind this store's own handlers is no sign of a server that is down. */
  #check(): void {
    this.#checks++
    const msSince = (check: number): number => (this.#checks - check - 1) * this.#checkMs
    if (this.#waiters.size === 0) {
      clearInterval(this.#timer)
      this.#timer = undefined
      this.#stall = undefined
    } else if (this.#isQuerying) {
      this.#queryAtCheck = this.#checks
    } else if (this.#held.size === 0 && msSince(this.#progressAtCheck) >= this.timeoutMs) {
      const reason = `no answer within ${this.timeoutMs} ms. The server is down or the pool is full`
      this.#refuseAll(({ afterCheck }) => msSince(afterCheck) >= this.timeoutMs, reason)
    } else if (this.#held.size > 0) this.#endStall(msSince)
  }

  /**
   * It refuses only the calls that the holders' handlers may be awaiting. If that ends all of those
   * handlers and the next ones stall too, so would the whole backlog, a poolful at a time.
   */
  #endStall(msSince: (check: number) => number): void {
    const idleMs = msSince(Math.max(this.#progressAtCheck, this.#queryAtCheck))
    const oldestTurn = Math.min(...this.#held.values())
    // A call that came before every holder's turn is not from one of their handlers.
    const mayBeNested = (forMs: number) => (waiter: Waiter<Client>) =>
      waiter.afterTurn >= oldestTurn && msSince(waiter.afterCheck) >= forMs
    const hasStalled = (forMs: number): boolean =>
      idleMs >= forMs && [...this.#waiters.all()].some(mayBeNested(forMs))
    const reason = `handlers have kept the whole pool idle for ${STALL_MS} ms`
    const stall = this.#stall
    const followsStall = stall && oldestTurn > stall.turn && msSince(stall.check) < STALL_MS
    if (followsStall && hasStalled(SECOND_STALL_MS)) this.#refuseAll(() => true, reason)
    else if (hasStalled(STALL_MS) && !this.#gridlock.giveUpSpare()) {
      this.#stall = { turn: this.#turns, check: this.#checks }
      this.#refuseAll(mayBeNested(SECOND_STALL_MS), reason)
    }
  }

  #refuseAll(isOverdue: (waiter: Waiter<Client>) => boolean, reason: string): void {
    for (const waiter of this.#waiters.all()) {
      if (isOverdue(waiter)) this.#refuse(waiter, noConnection(`${reason}. ${NESTING}`))
    }
  }
}

function noConnection(cause: unknown): Error {
  return new StoreFailedError('PostgreSQL gave no connection', cause)
}

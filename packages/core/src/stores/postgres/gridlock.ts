import { StoreFailedError } from '../../inbox/store-errors.js'
import type { Connection, PostgresPool } from './connection.js'

const CHECK_MS = 1000
/** Handlers that are only slow give the same signs, so they have as long as a route promises them. */
const CHECKS_TO_EVICT = 30

export const NESTING =
  'A handler that calls the Inbox, or uses the pool or an Outbox without its transaction, needs a second connection'

const gridlocks = new WeakMap<PostgresPool, Gridlock>()

/**
 * Handlers that fill a pool and then query it wait for each other. A pool does not tell who waits, so
 * this goes by signs: it ends one call, and keeps all the pool's stores from filling it again.
 */
export class Gridlock {
  /** The stores' own requests to the pool. */
  asked = 0
  readonly #pool: PostgresPool
  /** The oldest first. */
  readonly #held = new Set<Connection>()
  /** The stores that wait for `#most`, in turn. */
  readonly #heldBack = new Set<() => void>()
  #most = Infinity
  #stuckChecks = 0
  #patience = 1
  #timer: ReturnType<typeof setInterval> | undefined

  static of(pool: PostgresPool): Gridlock {
    const gridlock = gridlocks.get(pool) ?? new Gridlock(pool)
    gridlocks.set(pool, gridlock)
    return gridlock
  }

  private constructor(pool: PostgresPool) {
    this.#pool = pool
    pool.on?.('acquire', () => (this.#stuckChecks = 0))
  }

  get isAtLimit(): boolean {
    return this.#held.size >= this.#most
  }

  /** If not, `askAgain` is called when that may have changed. */
  mayAsk(askAgain: () => void): boolean {
    if (this.#held.size + this.asked < this.#most) return true
    this.#heldBack.add(askAgain)
    return false
  }

  noteHeld(connection: Connection): void {
    this.#held.add(connection)
    this.#timer ??= setInterval(() => this.#check(), CHECK_MS).unref()
  }

  noteFree(connection?: Connection): void {
    if (connection) this.#held.delete(connection)
    if (this.#heldBack.size === 0) return
    for (const ask of [...this.#heldBack]) {
      if (this.#held.size + this.asked >= this.#most) return
      this.#heldBack.delete(ask)
      ask()
    }
  }

  keepSpare(): void {
    if (this.#isStuck) this.#most = Math.min(this.#most, Math.max(1, this.#held.size - 1))
  }

  /** Says whether that made room. */
  giveUpSpare(): boolean {
    if (this.#heldBack.size === 0 || this.#free === 0) return false
    this.#most = Infinity
    this.noteFree()
    return true
  }

  get #handlers(): Connection[] {
    return [...this.#held].filter(({ evict }) => evict)
  }

  /** Others may hold some for good, as for `LISTEN`. If they hold most, the jam is their own. */
  get #isStuck(): boolean {
    const half = (this.#pool.options?.max ?? Infinity) / 2
    return this.#othersWaiting > 0 && this.#handlers.length > half
  }

  get #othersWaiting(): number {
    return (this.#pool.waitingCount ?? 0) - this.asked
  }

  get #free(): number {
    const { options, totalCount, idleCount = 0 } = this.#pool
    return (options?.max ?? Infinity) - totalCount + idleCount
  }

  #check(): void {
    if (this.#held.size === 0) {
      clearInterval(this.#timer)
      this.#timer = undefined
    }
    // Others have given back what they held when the limit was set.
    if (this.#heldBack.size > 0 && this.#free > 1) {
      this.#most++
      this.noteFree()
    }
    const handlers = this.#handlers
    for (const each of handlers) each.idleChecks = each.runningQueries > 0 ? 0 : each.idleChecks + 1
    this.#stuckChecks = this.#isStuck ? this.#stuckChecks + 1 : 0
    const checks = CHECKS_TO_EVICT * this.#patience
    // The others may be waiting for a row that an idle one has locked.
    const youngest = handlers.findLast(({ idleChecks }) => idleChecks > checks)
    if (!youngest || this.#stuckChecks <= checks) return
    this.#stuckChecks = 0
    this.keepSpare()
    // A pool of one has none to spare, and a handler that is only slow must get through in the end.
    if (handlers.length === 1) this.#patience *= 2
    const reason = `handlers kept the pool full for ${checks * CHECK_MS} ms, with ${this.#othersWaiting} more waiting for it. ${NESTING}`
    youngest.evict?.(new StoreFailedError('The call was rolled back to free a connection', reason))
  }
}

import { StoreFailedError } from '../../inbox/store-errors.js'
import {
  columns,
  failure,
  firstColumn,
  hasCode,
  isInTransaction,
  type SqliteDatabase,
  type SqliteStatement,
} from './driver.js'
import { LockQueue } from './lock-queue.js'

/** For a connection with no `busy_timeout`, as is the default of `node:sqlite`. */
const DEFAULT_PATIENCE_MS = 5000
const INSIDE_TRANSACTION =
  'the connection is inside a handler, which cannot call an Inbox, or inside a transaction that other code began'

interface Waiting {
  signal?: AbortSignal
  patienceMs?: number
  needsNoLock?(): boolean
}

const connections = new WeakMap<SqliteDatabase, Connection>()

/**
 * A user's connection, as all the stores on it share it. It begins and ends its own transactions, and
 * never another's. SQLite waits for a lock by blocking the thread, so this asks with a `busy_timeout`
 * of 0, puts the user's back before any other code runs, and does the waiting with timers.
 */
export class Connection {
  readonly #database: SqliteDatabase
  readonly #queue = new LockQueue()
  /** Of the calls that wait for a transaction on this very connection. */
  readonly #behindTransaction = new LockQueue()
  readonly #begin: SqliteStatement
  readonly #beginRead: SqliteStatement
  readonly #commit: SqliteStatement
  readonly #readTimeout: SqliteStatement
  /** The user's `busy_timeout`, as it was last read. */
  #timeoutMs = 0
  #isWal = false
  #quickBegin: SqliteStatement[] | undefined
  /** `whenUnlocked` has begun a transaction, which the next `tryBegin` takes over. */
  #isBegunAhead = false

  static of(database: SqliteDatabase): Connection {
    const connection = connections.get(database) ?? new Connection(database)
    connections.set(database, connection)
    return connection
  }

  private constructor(database: SqliteDatabase) {
    this.#database = database
    // It takes the write lock at once: a transaction that read first could be refused it for good.
    this.#begin = database.prepare('BEGIN IMMEDIATE')
    this.#beginRead = database.prepare('BEGIN')
    this.#commit = database.prepare('COMMIT')
    this.#readTimeout = database.prepare('PRAGMA busy_timeout')
    // Its first run gives the value from when it was prepared, and later ones the present value.
    this.#readTimeout.get()
  }

  /**
   * Calls `work` once: when its `tryBegin` will succeed, or when the wait is over, which by default
   * lasts the connection's `busy_timeout`. Rejects instead if `signal` fires first. It does not wait
   * at all if `needsNoLock` says so, which is asked only when the lock is taken.
   */
  whenUnlocked<Value>(
    work: () => Value,
    { signal, patienceMs, needsNoLock }: Waiting = {},
  ): Value | Promise<Value> {
    if (this.#queue.isEmpty && this.#beginAhead()) return this.#runAhead(work)
    if (needsNoLock?.()) return work()
    return this.#queue.wait({
      isReady: () => this.#beginAhead(),
      run: () => this.#runAhead(work),
      patienceMs: patienceMs ?? this.#patienceMs,
      signal,
    })
  }

  /**
   * Calls `work` when no transaction is open on the connection, such as a handler's or an ORM's, whose
   * writes it must neither see nor share the fate of.
   */
  betweenTransactions<Value>(work: () => Value | Promise<Value>): Value | Promise<Value> {
    const isReady = (): boolean => !isInTransaction(this.#database)
    if (this.#behindTransaction.isEmpty && isReady()) return work()
    const run = (): Value | Promise<Value> => {
      if (!isReady()) throw failure(new Error(INSIDE_TRANSACTION))
      return work()
    }
    const waiter = { isReady, run, patienceMs: this.#patienceMs }
    return this.#behindTransaction.wait(waiter) as Promise<Value>
  }

  /** Runs `work` in a transaction of its own, once the lock is free. */
  write<Value>(work: () => Value, patienceMs?: number): Value | Promise<Value> {
    return this.whenUnlocked(() => this.transact(work), { patienceMs })
  }

  /** As `write`, but it fails where that would wait. */
  transact<Value>(work: () => Value): Value {
    if (!this.tryBegin()) {
      throw new StoreFailedError('SQLite failed', 'the database is locked by another connection')
    }
    return this.orRollBack(() => {
      const value = work()
      this.commit()
      return value
    })
  }

  /** Runs `work`, which only reads. In WAL mode a writer does not hold it up. */
  read<Value>(work: () => Value): Value | Promise<Value> {
    const read = this.tryRead(work)
    return read ? read.value : this.write(work)
  }

  /** All that `work` reads is of one moment. Undefined if a writer holds it up. */
  tryRead<Value>(work: () => Value): { value: Value } | undefined {
    try {
      return { value: this.#withTimeout(0, () => this.#inSnapshot(work)) }
    } catch (error) {
      if (hasCode(error, 'SQLITE_BUSY')) return undefined
      throw failure(error)
    }
  }

  /** Names a table of the store's own, with which most transactions can begin in half the time. */
  lockThrough(table: string): void {
    const steps = ['BEGIN', `SELECT 1 FROM ${table} WHERE 0`, `DELETE FROM ${table} WHERE 0`]
    this.#quickBegin = steps.map((sql) => this.#database.prepare(sql))
  }

  /** False if another connection has the lock. */
  tryBegin(): boolean {
    if (this.#isBegunAhead) {
      this.#isBegunAhead = false
      return true
    }
    try {
      if (isInTransaction(this.#database)) throw new Error(INSIDE_TRANSACTION)
      if (!this.#tryQuickBegin()) this.#withTimeout(0, this.#takeLock)
      return true
    } catch (error) {
      if (hasCode(error, 'SQLITE_BUSY')) return false
      throw failure(error)
    }
  }

  /** Without WAL it must outwait a reader that came since the beginning, and cannot yield for that. */
  commit(): void {
    if (this.#isWal) this.#commit.run()
    else this.#withTimeout(this.#patienceMs, () => this.#commit.run())
  }

  rollBack(): void {
    try {
      this.#database.exec('ROLLBACK')
    } catch {
      // Some errors roll back by themselves, and so does closing the database.
    }
  }

  orRollBack<Value>(work: () => Value): Value {
    try {
      return work()
    } catch (error) {
      this.rollBack()
      throw failure(error)
    }
  }

  get #patienceMs(): number {
    return this.#timeoutMs || DEFAULT_PATIENCE_MS
  }

  /**
   * In WAL mode no writer holds up a read, and SQLite never waits to let a transaction that has read go
   * on to write. So these steps do not block, whatever the `busy_timeout` is.
   */
  #tryQuickBegin(): boolean {
    // Behind a lock they would only fail a second time.
    if (!this.#isWal || !this.#quickBegin || !this.#queue.isEmpty) return false
    try {
      for (const step of this.#quickBegin) step.run()
      return true
    } catch {
      this.rollBack()
      return false
    }
  }

  readonly #takeLock = (): void => {
    this.#isWal ||= firstColumn(this.#database, 'PRAGMA journal_mode')[0] === 'wal'
    // Readers would block the commit, so they are waited for here. Keeping this lock would shut out
    // a handler that reads through a second connection.
    if (!this.#isWal) this.#database.exec('BEGIN EXCLUSIVE; ROLLBACK')
    this.#begin.run()
  }

  #inSnapshot<Value>(work: () => Value): Value {
    if (isInTransaction(this.#database)) return work()
    this.#beginRead.run()
    try {
      return work()
    } finally {
      this.rollBack()
    }
  }

  #withTimeout<Value>(timeoutMs: number, work: () => Value): Value {
    const usersMs = Number(columns(this.#readTimeout.get())[0])
    this.#timeoutMs = usersMs
    if (usersMs === timeoutMs) return work()
    this.#database.exec(`PRAGMA busy_timeout = ${timeoutMs}`)
    try {
      return work()
    } finally {
      this.#database.exec(`PRAGMA busy_timeout = ${usersMs}`)
    }
  }

  /** Whether the waiting is over. So it is after a failure, which the work then meets and reports. */
  #beginAhead(): boolean {
    try {
      this.#isBegunAhead = this.tryBegin()
      return this.#isBegunAhead
    } catch {
      return true
    }
  }

  #runAhead<Value>(work: () => Value): Value {
    try {
      return work()
    } finally {
      if (this.#isBegunAhead) this.rollBack()
      this.#isBegunAhead = false
    }
  }
}

import { StoreFailedError } from '../../inbox/store-errors.js'

export interface SqliteStatement {
  run(...values: unknown[]): { changes: number | bigint; lastInsertRowid: number | bigint }
  get(...values: unknown[]): unknown
  all(...values: unknown[]): unknown[]
}

/** What the store calls on a `Database` of `better-sqlite3` or a `DatabaseSync` of `node:sqlite`. */
export type SqliteDatabase = {
  exec(sql: string): unknown
  prepare(sql: string): SqliteStatement
} & ({ readonly inTransaction: boolean } | { readonly isTransaction: boolean })

const SQLITE_BUSY = 5

export function isInTransaction(database: SqliteDatabase): boolean {
  return 'inTransaction' in database ? database.inTransaction : database.isTransaction
}

/** Whether another connection kept the lock for longer than this one waits. */
export function isLockedOut(error: unknown): boolean {
  const { code, errcode } = Object(Object(error).cause ?? error)
  return `${code}`.startsWith('SQLITE_BUSY') || (errcode & 0xff) === SQLITE_BUSY
}

/** Begins and ends the store's own transactions, and never another's. */
export class Transactions {
  readonly #database: SqliteDatabase
  readonly #begin: SqliteStatement
  readonly #commit: SqliteStatement

  constructor(database: SqliteDatabase) {
    this.#database = database
    // It takes the write lock at once: a transaction that read first could be refused it for good.
    this.#begin = database.prepare('BEGIN IMMEDIATE')
    this.#commit = database.prepare('COMMIT')
  }

  begin(): void {
    if (isInTransaction(this.#database)) {
      throw new Error('the connection is inside a transaction that other code began')
    }
    this.#begin.run()
  }

  commit(): void {
    this.#commit.run()
  }

  rollBack(): void {
    try {
      this.#database.exec('ROLLBACK')
    } catch {
      // Some errors roll back by themselves, and so does closing the database.
    }
  }

  orRollBack<Result>(work: () => Result): Result {
    try {
      return work()
    } catch (error) {
      this.rollBack()
      throw failure(error)
    }
  }

  /** Runs `work` in a transaction of its own. */
  run<Result>(work: () => Result): Result {
    reporting(() => this.begin())
    return this.orRollBack(() => {
      const result = work()
      this.commit()
      return result
    })
  }
}

export function reporting<Result>(work: () => Result): Result {
  try {
    return work()
  } catch (error) {
    throw failure(error)
  }
}

/** The driver's errors become the store's, and those of this package stay as they are. */
export function failure(error: unknown): unknown {
  const isOurs = /^(Store\w+|TransactionEnded)Error$/.test(Object(error).name)
  return isOurs ? error : new StoreFailedError('SQLite failed', error)
}

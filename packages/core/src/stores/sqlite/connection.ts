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
  const { code, errcode } = Object(error)
  return `${code}`.startsWith('SQLITE_BUSY') || (errcode & 0xff) === SQLITE_BUSY
}

/** Takes the write lock at once: a transaction that read first could be refused it for good. */
export function begin(database: SqliteDatabase): void {
  if (isInTransaction(database)) {
    throw new Error('the connection is inside a transaction that other code began')
  }
  database.exec('BEGIN IMMEDIATE')
}

export function rollBack(database: SqliteDatabase): void {
  try {
    database.exec('ROLLBACK')
  } catch {
    // Some errors roll back by themselves, and so does closing the database.
  }
}

export function inOwnTransaction<Result>(database: SqliteDatabase, work: () => Result): Result {
  return reporting(() => {
    begin(database)
    try {
      const result = work()
      database.exec('COMMIT')
      return result
    } catch (error) {
      rollBack(database)
      throw error
    }
  })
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

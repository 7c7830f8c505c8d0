// What the stores use of `better-sqlite3` and `node:sqlite`, and where the two differ.
import { StoreFailedError } from '../../inbox/store-errors.js'

export interface SqliteStatement {
  run(...values: unknown[]): { changes: number | bigint; lastInsertRowid: number | bigint }
  get(...values: unknown[]): unknown
  all(...values: unknown[]): unknown[]
  iterate(...values: unknown[]): Iterable<unknown>
}

/** What the store calls on a `Database` of `better-sqlite3` or a `DatabaseSync` of `node:sqlite`. */
export type SqliteDatabase = {
  exec(sql: string): unknown
  prepare(sql: string): SqliteStatement
} & ({ readonly inTransaction: boolean } | { readonly isTransaction: boolean })

const RESULT_CODES = { SQLITE_BUSY: 5, SQLITE_CONSTRAINT: 19 }

export function isInTransaction(database: SqliteDatabase): boolean {
  try {
    return 'inTransaction' in database ? database.inTransaction : database.isTransaction
  } catch {
    // `node:sqlite` throws once it is closed, and so will the statement that follows.
    return false
  }
}

/** A row's values, whether the connection gives rows as objects or as arrays. Empty for no row. */
export function columns<Values extends unknown[]>(row: unknown): Values | [] {
  return Object.values(row ?? []) as Values | []
}

export function firstColumn(database: SqliteDatabase, sql: string): unknown[] {
  const rows = database.prepare(sql).all()
  return rows.map((row) => columns(row)[0])
}

export function prepareAll<Use extends string>(
  database: SqliteDatabase,
  texts: Record<Use, string>,
): Record<Use, SqliteStatement> {
  const entries = Object.entries<string>(texts).map(([use, sql]) => [use, database.prepare(sql)])
  return Object.fromEntries(entries)
}

export function hasCode(error: unknown, name: keyof typeof RESULT_CODES): boolean {
  const { code, errcode } = Object(error)
  return `${code}`.startsWith(name) || (errcode & 0xff) === RESULT_CODES[name]
}

/** The driver's errors become the store's, and those of this package stay as they are. */
export function failure(error: unknown): unknown {
  const isOurs = /^(Store\w+|TransactionEnded|CommitRefused)Error$/.test(Object(error).name)
  return isOurs ? error : new StoreFailedError('SQLite failed', error)
}

import { StoreDamagedError, StoreVersionError } from '../../inbox/store-errors.js'
import { firstColumn, type SqliteDatabase } from './driver.js'

/** How long an `open` waits for the lock, which another process's migration may be holding. */
export const OPEN_PATIENCE_MS = 50_000

/** One engine's tables. */
export interface Format {
  /** Its one row has the `version`. */
  versionTable: string
  /** From version 1 on. The first table of each holds the data, and is in no other version. */
  tablesByVersion: string[][]
  /** Makes the latest version out of any, or out of nothing. */
  migration: string
  /** By version: what spares `migration` its copying, but cannot be run twice. */
  shortcuts: Record<number, string>
}

/** Checks the tables, and brings them to the latest version. Call it inside a write transaction. */
export function migrate(database: SqliteDatabase, format: Format, mayChangeTables: boolean): void {
  const latest = format.tablesByVersion.length
  const version = findVersion(database, format)
  if (version === latest) return
  if (!mayChangeTables) {
    const found = version === 0 ? 'are missing' : `are of version ${version}, not ${latest}`
    throw new StoreVersionError(
      `The softstate tables ${found}, and migrate is false: run the SQL from sqliteMigration()`,
    )
  }
  database.exec((format.shortcuts[version] ?? '') + format.migration)
}

/** 0 if there are no tables. */
function findVersion(database: SqliteDatabase, { versionTable, tablesByVersion }: Format): number {
  const names = firstColumn(database, "SELECT name FROM sqlite_master WHERE type = 'table'")
  const exists = (table: string): boolean => names.includes(table)
  if (!exists(versionTable)) {
    if (!tablesByVersion.flat().some(exists)) return 0
    throw damaged(`The table ${versionTable} is missing`)
  }
  const rows = firstColumn(database, `SELECT version FROM ${versionTable}`).map(Number)
  const version = rows[0] ?? tablesByVersion.findIndex(([data]) => exists(data)) + 1
  if (version > tablesByVersion.length) {
    throw new StoreVersionError(
      `${versionTable} says version ${version}, and this softstate reads ${tablesByVersion.length}: upgrade it`,
    )
  }
  const tables = rows.length > 1 ? undefined : tablesByVersion[version - 1]
  if (!tables) throw damaged(`${versionTable} does not hold one known version`)
  const missing = tables.find((table) => !exists(table))
  if (missing) throw damaged(`The table ${missing} is missing`)
  if (rows.length === 0) {
    // A schema-only dump, or tables that were emptied between tests, leave nothing to misread.
    if (hasRows(database, tables[0])) throw damaged(`${versionTable} has lost its row`)
    database.exec(`INSERT INTO ${versionTable} VALUES (${version})`)
  }
  return version
}

export function hasRows(database: SqliteDatabase, source: string): boolean {
  return firstColumn(database, `SELECT 1 FROM ${source} LIMIT 1`).length > 0
}

export function damaged(what: string): Error {
  return new StoreDamagedError(
    `${what}. Nothing was changed. Restore a backup, or drop every softstate_ table and lose what they hold`,
  )
}

import type { StoreSettings } from '../../inbox/seen-store.js'
import { checkFormat, decodeSettings, TABLES } from '../sql/layout.js'
import { type SqliteDatabase, Transactions } from './connection.js'

/** That of `better-sqlite3`. `node:sqlite` has none, and would fail whenever two processes met. */
const BUSY_TIMEOUT_MS = 5000

const SCHEMA = `
CREATE TABLE softstate_format (version INTEGER PRIMARY KEY);
INSERT INTO softstate_format VALUES (1);
CREATE TABLE softstate_namespaces (
  number INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  settings TEXT NOT NULL DEFAULT '{}',
  swept_to BLOB NOT NULL DEFAULT x'00'
);
CREATE TABLE softstate_ids (
  namespace INTEGER NOT NULL,
  id BLOB NOT NULL,
  expires_at REAL NOT NULL,
  result TEXT,
  fingerprint TEXT,
  PRIMARY KEY (namespace, id)
) WITHOUT ROWID;
`

/**
 * A row here breaks a deferred foreign key, so while it stands no commit can succeed. And it is gone
 * if the transaction that added it was rolled back. The table is the connection's, and not stored.
 */
const GUARD = `
CREATE TEMP TABLE IF NOT EXISTS softstate_guard (
  number INTEGER PRIMARY KEY,
  missing INTEGER REFERENCES softstate_guard DEFERRABLE INITIALLY DEFERRED
)`

export interface Namespace {
  number: number
  stored: Partial<StoreSettings>
}

/** Finds or makes the tables and the namespace's row. Processes that start together take turns. */
export function setUp(database: SqliteDatabase, name: string): Namespace {
  const column = (sql: string, ...values: unknown[]): unknown[] =>
    database
      .prepare(sql)
      .all(...values)
      .map((row) => Object.values(row as object)[0])

  const [timeoutMs] = column('PRAGMA busy_timeout')
  if (Number(timeoutMs) === 0) database.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}`)
  return new Transactions(database).run(() => {
    const names = column("SELECT name FROM sqlite_master WHERE type = 'table'")
    const tables = TABLES.filter((table) => names.includes(table))
    const hasFormat = tables.includes('softstate_format')
    if (tables.length === 0) database.exec(SCHEMA)
    else checkFormat(tables, hasFormat ? column('SELECT version FROM softstate_format') : [])
    database.exec(GUARD)
    database.prepare('INSERT OR IGNORE INTO softstate_namespaces (name) VALUES (?)').run(name)
    const { number, settings } = database
      .prepare('SELECT number, settings FROM softstate_namespaces WHERE name = ?')
      .get(name) as { number: number | bigint; settings: string }
    return { number: Number(number), stored: decodeSettings(settings) }
  })
}

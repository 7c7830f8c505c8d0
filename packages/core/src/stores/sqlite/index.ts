import { requireMethods, withDefaults } from '../../common/options.js'
import { encodeNamespace } from '../../inbox/namespace.js'
import type { SeenStore } from '../../inbox/seen-store.js'
import type { OutboxStore } from '../../outbox/outbox-store.js'
import { SQL_DEFAULTS } from '../sql/layout.js'
import { failure, type SqliteDatabase } from './driver.js'
import { OpenSqliteStore } from './open-store.js'
import { OUTBOX_FORMAT } from './outbox-schema.js'
import { SqliteOutboxStore } from './outbox-store.js'
import { INBOX_FORMAT } from './schema.js'

export type { SqliteDatabase }

export interface SqliteStoreOptions {
  /** Inboxes that share it share one seen set, and Outboxes their messages, across processes too. */
  namespace: string
  /** With `false`, `open` makes and changes no table: run `sqliteMigration()` yourself. */
  migrate?: boolean
}

/**
 * Keeps an Inbox's ids in SQLite, for seven days by default. Each id commits together with what its
 * handler, which must be synchronous, writes to `database`. That is a `Database` of `better-sqlite3`
 * or a `DatabaseSync` of `node:sqlite`, and stays yours to close. It keeps an Outbox's messages too.
 *
 * @example
 * const inbox = await Inbox.open({ store: sqliteStore(database, { namespace: 'billing' }) })
 * await inbox.receive(message.id, ({ transaction }) => transaction.prepare('UPDATE ...').run())
 *
 * @throws {TypeError | RangeError} For a bad argument.
 */
export function sqliteStore<Database extends SqliteDatabase>(
  database: Database,
  options: SqliteStoreOptions,
): SeenStore<Database> & OutboxStore {
  requireMethods('database', database, ['exec', 'prepare'])
  if (!('inTransaction' in database || 'isTransaction' in database)) {
    throw new TypeError('database must be of better-sqlite3, or of node:sqlite from Node 22.16 on')
  }
  const { namespace, migrate } = withDefaults<Partial<SqliteStoreOptions>>(
    { namespace: undefined, migrate: true },
    { ...options },
  )
  if (typeof migrate !== 'boolean') throw new TypeError('migrate must be a boolean')
  const name = encodeNamespace(namespace)
  const refuse = (error: unknown): Promise<never> => Promise.reject(failure(error))
  return {
    namespace,
    defaults: SQL_DEFAULTS,
    open: (context) => OpenSqliteStore.open(database, name, migrate, context).catch(refuse),
    openOutbox: () => SqliteOutboxStore.open(database, name, migrate).catch(refuse),
  }
}

/**
 * The SQL that makes the Inbox's and the Outbox's tables, or upgrades them, for your own migration
 * tool. It is atomic for each, and changes nothing if they are up to date.
 */
export function sqliteMigration(): string {
  return `${INBOX_FORMAT.migration}\n${OUTBOX_FORMAT.migration}`
}

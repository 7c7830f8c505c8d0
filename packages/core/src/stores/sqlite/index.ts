import { requireMethods, withDefaults } from '../../common/options.js'
import { encodeNamespace } from '../../inbox/namespace.js'
import type { SeenStore } from '../../inbox/seen-store.js'
import { SQL_DEFAULTS } from '../sql/layout.js'
import { reporting, type SqliteDatabase } from './connection.js'
import { OpenSqliteStore } from './open-store.js'

export type { SqliteDatabase }

export interface SqliteStoreOptions {
  /** Inboxes that share a namespace share one seen set, across processes too. */
  namespace: string
}

/**
 * Keeps an Inbox's ids in SQLite, for seven days by default. Each id commits together with what its
 * handler, which must be synchronous, writes to `database`. That is a `Database` of `better-sqlite3`
 * or a `DatabaseSync` of `node:sqlite`, and stays yours to close.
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
): SeenStore<Database> {
  requireMethods('database', database, ['exec', 'prepare'])
  if (!('inTransaction' in database || 'isTransaction' in database)) {
    throw new TypeError('database must be of better-sqlite3, or of node:sqlite from Node 22.16 on')
  }
  const { namespace } = withDefaults<Partial<SqliteStoreOptions>>(
    { namespace: undefined },
    { ...options },
  )
  const name = encodeNamespace(namespace)
  return {
    defaults: SQL_DEFAULTS,
    open: (context) => reporting(() => new OpenSqliteStore(database, name, context)),
  }
}

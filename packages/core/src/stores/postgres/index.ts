import { requireDelay, withDefaults } from '../../common/options.js'
import { encodeNamespace } from '../../inbox/namespace.js'
import type { SeenStore } from '../../inbox/seen-store.js'
import type { OutboxStore } from '../../outbox/outbox-store.js'
import { SQL_DEFAULTS } from '../sql/layout.js'
import type { PostgresClient, PostgresPool } from './connection.js'
import { Connections } from './connections.js'
import { INBOX_FORMAT } from './inbox-format.js'
import { checkSchemaName, migrationSql } from './migrations.js'
import { OpenPostgresStore } from './open-store.js'
import { OUTBOX_FORMAT } from './outbox-format.js'
import { PostgresOutboxStore } from './outbox-store.js'
import { isPglite, type Pglite, type PgliteClient, pglitePool } from './pglite.js'

export type { Pglite, PgliteClient, PostgresClient, PostgresPool }

export interface PostgresStoreOptions {
  /** Consumers that share a namespace share one seen set, and Outboxes one queue. */
  namespace: string
  /** How long to wait for a server that does not answer. Default: 10 seconds. */
  timeoutMs?: number
  /** The schema of the tables, unquoted. Default: the search path decides. */
  schema?: string
  /** With `false`, `open` sends no DDL, and rejects until `postgresMigration()` has been run. */
  migrate?: boolean
}

const DEFAULTS = {
  namespace: undefined as string | undefined,
  timeoutMs: 10_000,
  schema: undefined as string | undefined,
  migrate: true,
}

/**
 * Keeps an Outbox's messages in PostgreSQL, or an Inbox's ids, for seven days by default. Each id
 * commits together with what its handler writes through `transaction`. `database` is a `Pool` of
 * `pg`, or a `PGlite` for tests, and stays yours to end.
 *
 * @example
 * const inbox = await Inbox.open({ store: postgresStore(pool, { namespace: 'billing' }) })
 * await inbox.receive(message.id, ({ transaction }) => transaction.query('UPDATE ...'))
 *
 * @throws {TypeError | RangeError} For a bad argument.
 */
export function postgresStore<Client extends PostgresClient = PgliteClient>(
  database: PostgresPool<Client> | Pglite,
  options: PostgresStoreOptions,
): SeenStore<Client> & OutboxStore {
  const pool = (isPglite(database) ? pglitePool(database) : database) as PostgresPool<Client>
  // A single client has a `connect` too.
  if (typeof pool?.connect !== 'function' || !('totalCount' in pool)) {
    throw new TypeError(
      'pool must be a Pool of pg, or a PGlite: each message needs a connection of its own',
    )
  }
  const { namespace, timeoutMs, schema, migrate } = withDefaults(DEFAULTS, { ...options })
  const name = encodeNamespace(namespace)
  requireDelay('timeoutMs', timeoutMs)
  checkSchemaName(schema)
  if (typeof migrate !== 'boolean') throw new TypeError('migrate must be true or false')
  const connections = new Connections(pool, timeoutMs)
  return {
    namespace,
    defaults: SQL_DEFAULTS,
    open: (context) => OpenPostgresStore.open(connections, name, { schema, migrate }, context),
    openOutbox: () => PostgresOutboxStore.open(connections, name, { schema, migrate }),
  }
}

/**
 * The SQL that makes the Inbox's and the Outbox's tables, or brings them up to date, for your own
 * migration tool. It is one statement, and may be run again, or after `open` has done the same.
 */
export function postgresMigration(options: Pick<PostgresStoreOptions, 'schema'> = {}): string {
  const { schema } = withDefaults({ schema: DEFAULTS.schema }, options)
  checkSchemaName(schema)
  const steps = [INBOX_FORMAT, OUTBOX_FORMAT].map((format) => migrationSql(format, schema))
  return `DO $softstate$ BEGIN\n${steps.join('\n')}END $softstate$;\n`
}

import { requireDelay, withDefaults } from '../../common/options.js'
import { encodeNamespace } from '../../inbox/namespace.js'
import type { SeenStore } from '../../inbox/seen-store.js'
import { SQL_DEFAULTS } from '../sql/layout.js'
import { Connections, type PostgresClient, type PostgresPool } from './connections.js'
import { OpenPostgresStore } from './open-store.js'

export type { PostgresClient, PostgresPool }

export interface PostgresStoreOptions {
  /** Consumers that share a namespace share one seen set. */
  namespace: string
  /** How long to wait for a server that does not answer. Default: 10 seconds. */
  timeoutMs?: number
}

const DEFAULTS = { namespace: undefined as string | undefined, timeoutMs: 10_000 }

/**
 * Keeps an Inbox's ids in PostgreSQL, for seven days by default. Each id commits together with what
 * its handler writes through `transaction`. `pool` is a `Pool` of `pg`, and stays yours to end.
 *
 * @example
 * const inbox = await Inbox.open({ store: postgresStore(pool, { namespace: 'billing' }) })
 * await inbox.receive(message.id, ({ transaction }) => transaction.query('UPDATE ...'))
 *
 * @throws {TypeError | RangeError} For a bad argument.
 */
export function postgresStore<Client extends PostgresClient>(
  pool: PostgresPool<Client>,
  options: PostgresStoreOptions,
): SeenStore<Client> {
  // A single client has a `connect` too.
  if (typeof pool?.connect !== 'function' || !('totalCount' in pool)) {
    throw new TypeError('pool must be a Pool of pg: each message needs a connection of its own')
  }
  const { namespace, timeoutMs } = withDefaults(DEFAULTS, { ...options })
  const name = encodeNamespace(namespace)
  requireDelay('timeoutMs', timeoutMs)
  const connections = new Connections(pool, timeoutMs)
  return {
    defaults: SQL_DEFAULTS,
    open: (context) => OpenPostgresStore.open(connections, name, context),
  }
}

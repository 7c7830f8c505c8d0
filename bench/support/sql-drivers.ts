// The drivers are installed in interop/ alone, and this folder is type-checked without them.
import { createRequire } from 'node:module'
import type { Outbox } from '../../src/index.js'
import type { PostgresClient, PostgresPool } from '../../src/stores/postgres.js'
import type { SqliteDatabase } from '../../src/stores/sqlite.js'
import { built } from './built.js'

const requireFromInterop = createRequire(new URL('../../interop/', import.meta.url))

interface Queryable {
  query(text: string, values?: unknown[]): Promise<{ rowCount: number; rows: unknown[] }>
}

export type Client = Queryable & PostgresClient
export type Pool = Queryable & PostgresPool<Client> & { end(): Promise<void> }

export function openPool(connectionString: string): Pool {
  return new (requireFromInterop('pg').Pool)({ connectionString })
}

export function openSqlite(file: string): SqliteDatabase & { close(): void } {
  return new (requireFromInterop('better-sqlite3'))(file)
}

export async function openOutbox<Body>(pool: Pool): Promise<Outbox<Body>> {
  const { Outbox } = await built()
  const { postgresStore } =
    await built<typeof import('../../src/stores/postgres.js')>('stores/postgres.js')
  return Outbox.open({ store: postgresStore(pool, { namespace: 'bench' }) })
}

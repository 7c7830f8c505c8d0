import pg from 'pg'
import { afterAll, beforeAll, describe } from 'vitest'
import { postgresStore } from '../src/stores/postgres.js'
import { outboxCases } from '../test/outbox/cases.js'
import {
  type PgBouncer,
  type PostgresServer,
  startPgBouncer,
  startPostgres,
} from './support/postgres.js'
import { transact } from './support/postgres-transact.js'

let server: PostgresServer
let bouncer: PgBouncer

beforeAll(async () => {
  server = await startPostgres('fsync=off')
  bouncer = await startPgBouncer(server)
})

afterAll(async () => {
  await bouncer.stop()
  await server.stop()
})

describe.each([
  ['directly, and SERIALIZABLE by default', false],
  ['through PgBouncer', true],
])('the Outbox on PostgreSQL, %s', (_, isPooled) => {
  let pool: pg.Pool
  beforeAll(async () => {
    const url = await server.createDatabase()
    pool = new pg.Pool(
      isPooled
        ? { connectionString: bouncer.through(url) }
        : { connectionString: url, options: '-c default_transaction_isolation=serializable' },
    )
    return () => pool.end()
  })

  outboxCases({
    store: (namespace) => postgresStore(pool, { namespace }),
    transact: (work) => transact(pool, work),
    hasConcurrentTransactions: true,
  })
})

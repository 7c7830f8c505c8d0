import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { ROOT, typeErrors } from './support/project.js'

const PROGRAM = `
import { PGlite } from '@electric-sql/pglite'
import Database from 'better-sqlite3'
import type { NodePgDatabase } from 'drizzle-orm/node-postgres'
import type { Knex } from 'knex'
import pg from 'pg'
import { Inbox } from '../../dist/index.js'
import { type PgliteClient, postgresStore } from '../../dist/stores/postgres.js'
import { sqliteStore } from '../../dist/stores/sqlite.js'

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false

const options = { namespace: 'a' }
const onPostgres = await Inbox.open({ store: postgresStore(new pg.Pool(), options) })
onPostgres.receive('a', ({ transaction }) => true satisfies Same<typeof transaction, pg.PoolClient>)
const onPglite = await Inbox.open({ store: postgresStore(new PGlite(), options) })
onPglite.receive('a', ({ transaction }) => true satisfies Same<typeof transaction, PgliteClient>)
const asPg: Inbox<pg.PoolClient> = await Inbox.open({ store: postgresStore<pg.PoolClient>(new PGlite(), options) })
const onSqlite = await Inbox.open({ store: sqliteStore(new Database(), options) })
onSqlite.receive('a', ({ transaction }) => true satisfies Same<typeof transaction, Database.Database>)

declare const client: pg.PoolClient, tx: NodePgDatabase, trx: Knex.Transaction
onPostgres.receiveWithin(client, 'a', () => {})
onPostgres.receiveWithin({ query: (sql) => tx.execute(sql) }, 'a', () => {})
onPostgres.receiveWithin({ query: (sql) => trx.raw(sql) }, 'a', () => {})

// @ts-expect-error
postgresStore(new pg.Client(), options)
`

test('a handler’s transaction has the driver’s own type, and the ORMs’ fit', async () => {
  // Inside interop/, where the drivers' types resolve.
  const folder = mkdtempSync(join(ROOT, 'interop', 'docs-examples-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  writeFileSync(join(folder, 'program.ts'), PROGRAM)
  expect(await typeErrors(folder, { skipLibCheck: true })).toEqual([])
})

import pg from 'pg'
import { onTestFinished } from 'vitest'
import { Inbox } from '../../src/index.js'
import { postgresStore } from '../../src/stores/postgres.js'

export { age } from '../../test/support/postgres-times.js'

export function poolFor(connectionString, options = {}) {
  return new pg.Pool({ connectionString, ...options }).on('error', () => {})
}

export const write = (transaction, row) =>
  transaction.query('INSERT INTO ledger VALUES ($1)', [row])

export async function column(pool, text) {
  return (await pool.query({ text, rowMode: 'array' })).rows.map(([value]) => value)
}

export const rowsOf = (pool) => column(pool, 'SELECT entry FROM ledger ORDER BY 1')

/** Leaves the database with nothing but an empty table `ledger`. */
export async function emptied(url, options = {}) {
  const pool = poolFor(url, options)
  await pool.query(
    'DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE ledger (entry text)',
  )
  return pool
}

/** A pool on the emptied database, and a way to open Inboxes that end with the test. */
export async function ledgerAt(url, poolOptions = {}) {
  const pool = await emptied(url, poolOptions)
  onTestFinished(() => pool.end())
  async function open({
    on = pool,
    namespace = 'app',
    timeoutMs,
    schema,
    migrate,
    ...config
  } = {}) {
    const store = postgresStore(on, { namespace, timeoutMs, schema, migrate })
    const inbox = await Inbox.open({ ...config, store })
    onTestFinished(() => inbox.close())
    return inbox
  }
  return { pool, open, rows: () => rowsOf(pool) }
}

/** Resolves once the handler runs. It goes on until `end` is called. */
export function hold(inbox, ids) {
  return new Promise((started, failed) => {
    const outcome = inbox.receiveBatch(
      ids,
      (_ids, _indexes, context) =>
        new Promise((resolve) => started({ context, outcome, end: resolve })),
    )
    outcome.catch(failed)
  })
}

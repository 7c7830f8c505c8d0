// The billing service's database: PostgreSQL or SQLite.
import { Inbox, Outbox } from 'softstate'

// No order is unique here: the Inbox alone keeps one from counting twice.
const tables = (serial) => `
  CREATE TABLE IF NOT EXISTS charges (number ${serial} PRIMARY KEY, order_id text NOT NULL);
  CREATE TABLE IF NOT EXISTS balances (account text PRIMARY KEY, balance bigint NOT NULL);`
const ADD_CHARGE = 'INSERT INTO charges (order_id) VALUES ($1)'
const ADD_TO_BALANCE = `INSERT INTO balances VALUES ($1, $2)
  ON CONFLICT (account) DO UPDATE SET balance = balances.balance + excluded.balance`

/** `database` is a PostgreSQL URL, or the path of a SQLite file. */
export async function openLedger(database = 'ledger.db') {
  const on = /^postgres(ql)?:/.test(database) ? onPostgres : onSqlite
  const { storeOf, charge, end } = await on(database)
  const inbox = await Inbox.open({ store: storeOf('billing') })
  const deadLetters = await Outbox.open({ store: storeOf('billing-dead') })
  async function close() {
    await inbox.close()
    await deadLetters.close()
    await end()
  }
  return { inbox, deadLetters, charge, close }
}

async function onPostgres(connectionString) {
  const { default: pg } = await import('pg')
  const { postgresStore } = await import('softstate/postgres')
  const pool = new pg.Pool({ connectionString })
  // Without a listener, an idle connection that breaks would end the process.
  pool.on('error', (error) => console.error(error.message))
  // The lock lets several copies start at once.
  await pool.query(`SELECT pg_advisory_xact_lock(1); ${tables('bigserial')}`)
  return {
    storeOf: (namespace) => postgresStore(pool, { namespace }),
    async charge(transaction, { order, account, amount }) {
      await transaction.query(ADD_CHARGE, [order])
      await transaction.query(ADD_TO_BALANCE, [account, amount])
    },
    end: () => pool.end(),
  }
}

async function onSqlite(path) {
  const { default: Database } = await import('better-sqlite3')
  const { sqliteStore } = await import('softstate/sqlite')
  const database = new Database(path)
  database.pragma('journal_mode = WAL')
  // An acknowledged order must survive a power cut too.
  database.pragma('synchronous = FULL')
  database.exec(tables('integer'))
  return {
    storeOf: (namespace) => sqliteStore(database, { namespace }),
    charge(transaction, { order, account, amount }) {
      transaction.prepare(ADD_CHARGE).run({ 1: order })
      transaction.prepare(ADD_TO_BALANCE).run({ 1: account, 2: amount })
    },
    end: () => database.close(),
  }
}

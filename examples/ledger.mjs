// What the three consumers share: payments, and a ledger that applies each one once.
import { Inbox } from 'softstate'

// Nothing here is unique but the account: the Inbox alone keeps a payment from counting twice.
const TABLES = `
  CREATE TABLE IF NOT EXISTS entries (payment text NOT NULL, amount bigint NOT NULL);
  CREATE TABLE IF NOT EXISTS balances (account text PRIMARY KEY, balance bigint NOT NULL);`
const ADD_ENTRY = 'INSERT INTO entries VALUES ($1, $2)'
const ADD_TO_BALANCE = `INSERT INTO balances VALUES ($1, $2)
  ON CONFLICT (account) DO UPDATE SET balance = balances.balance + excluded.balance`

/** Returns undefined for a body that no retry can mend. The id is the producer's, not the broker's. */
export function parsePayment(body) {
  const isName = (text) => typeof text === 'string' && /^[\w.:-]{1,200}$/.test(text)
  try {
    const { id, account, amount } = JSON.parse(body)
    const isValid = isName(id) && isName(account) && Number.isSafeInteger(amount)
    return isValid ? { id, account, amount } : undefined
  } catch {
    return undefined
  }
}

/** `database` is a PostgreSQL URL, or the path of a SQLite file. */
export function openLedger(database = 'ledger.db') {
  return /^postgres(ql)?:/.test(database) ? onPostgres(database) : onSqlite(database)
}

async function onPostgres(connectionString) {
  const { default: pg } = await import('pg')
  const { postgresStore } = await import('softstate/postgres')
  const pool = new pg.Pool({ connectionString })
  // Without a listener, an idle connection that breaks would end the process.
  pool.on('error', (error) => console.error(error.message))
  // The lock lets several consumers start at once.
  await pool.query(`SELECT pg_advisory_xact_lock(1); ${TABLES}`)
  const inbox = await Inbox.open({ store: postgresStore(pool, { namespace: 'payments' }) })
  return {
    inbox,
    async apply(transaction, { id, account, amount }) {
      await transaction.query(ADD_ENTRY, [id, amount])
      await transaction.query(ADD_TO_BALANCE, [account, amount])
    },
    close: () => inbox.close().then(() => pool.end()),
  }
}

async function onSqlite(path) {
  const { default: Database } = await import('better-sqlite3')
  const { sqliteStore } = await import('softstate/sqlite')
  const database = new Database(path)
  database.pragma('journal_mode = WAL')
  // An acknowledged payment must survive a power cut too.
  database.pragma('synchronous = FULL')
  database.exec(TABLES)
  const inbox = await Inbox.open({ store: sqliteStore(database, { namespace: 'payments' }) })
  return {
    inbox,
    apply(transaction, { id, account, amount }) {
      transaction.prepare(ADD_ENTRY).run({ 1: id, 2: amount })
      transaction.prepare(ADD_TO_BALANCE).run({ 1: account, 2: amount })
    },
    close: () => inbox.close().then(() => database.close()),
  }
}

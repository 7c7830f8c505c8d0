import Database from 'better-sqlite3'
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest'
import { Outbox } from '../src/index.js'
import { postgresStore } from '../src/stores/postgres.js'
import { messagesOf, numbered } from '../test/inbox/sources.js'
import { startPostgres } from './support/postgres.js'
import * as pg from './support/postgres-ledger.js'
import * as sqlite from './support/sqlite.js'

const GROUPS = { groupSize: 32, concurrency: 1, backoff: { firstMs: 1 }, onError() {} }
const DEFERRED = `CREATE TABLE parents (id text PRIMARY KEY);
  CREATE TABLE children (id text REFERENCES parents DEFERRABLE INITIALLY DEFERRED)`

let server = null
beforeAll(async () => {
  // The snapshot of an autovacuum keeps the traces of dropped functions, which end all groups.
  server = await startPostgres('fsync=off', 'autovacuum=off')
})
afterAll(() => server?.stop())

async function onPostgres() {
  const { pool, open } = await pg.ledgerAt(server.url)
  await pool.query(DEFERRED)
  return {
    inbox: await open(),
    async send(transaction, ...statements) {
      for (const statement of statements) await transaction.query(statement)
    },
    rows: () => pg.column(pool, 'SELECT entry FROM ledger ORDER BY ctid'),
  }
}

async function onSqlite() {
  const { database } = sqlite.onDriver(Database).newLedger()
  database.exec(DEFERRED)
  return {
    inbox: await sqlite.open(database),
    send(transaction, ...statements) {
      for (const statement of statements) transaction.exec(statement)
    },
    rows: () => sqlite.column(database, 'SELECT entry FROM ledger ORDER BY rowid'),
  }
}

const insert = (id) => `INSERT INTO ledger VALUES ('${id}')`

describe.each([
  ['PostgreSQL', onPostgres],
  ['SQLite', onSqlite],
])('on %s', (_, setUp) => {
  test('waiting messages share a transaction, and their repeats are duplicates', async () => {
    const [{ inbox, send, rows }, calls] = [await setUp(), vi.fn()]
    await inbox.receive('old', () => {})
    inbox.observe(calls)
    const { source, log } = messagesOf(['old', '0', ...numbered(62)])
    await inbox.consume(
      source(),
      ({ id }, { transaction }) => send(transaction, insert(id)),
      GROUPS,
    )
    expect([await rows(), log.acked.length]).toEqual([numbered(62), 64])
    expect(calls).toHaveBeenCalledTimes(2)
  })

  test('a lone message waits for no group', async () => {
    const [{ inbox }, stop] = [await setUp(), new AbortController()]
    const { source } = messagesOf(['a1'], { ack: () => stop.abort() })
    await inbox.consume(source({ ends: false }), () => {}, { ...GROUPS, signal: stop.signal })
    expect(await inbox.has('a1')).toBe(true)
  })

  test.each([
    ['a failed query', 'SELECT nothing'],
    ['a deferred constraint', "INSERT INTO children VALUES ('orphan')"],
    ['a COMMIT of its own', 'COMMIT'],
  ])('a message with %s costs no other its commit or its attempts', async (_, statement) => {
    const [{ inbox, send, rows }, deadLetters] = [await setUp(), await Outbox.open()]
    const { source, log } = messagesOf(['a1', 'a2', 'b1', 'b2', 'b3', 'c1'])
    const handler = ({ id }, { transaction }) =>
      send(transaction, insert(id), ...(id === 'b2' ? [statement] : []))
    await inbox.consume(source(), handler, { ...GROUPS, maxAttempts: 1, deadLetters })
    expect((await rows()).sort()).toEqual(['a1', 'a2', 'b1', 'b3', 'c1'])
    expect(await deadLetters.list({ state: 'dead' })).toMatchObject([{ id: 'b2' }])
    expect(log.acked.filter((id) => id[0] === 'b')).toEqual(['b1', 'b2', 'b3'])
    expect(await inbox.has('b2')).toBe(false)
  })

  test('nothing of a failing message’s key commits ahead of it, and others do', async () => {
    const { inbox, send, rows } = await setUp()
    const { source, log } = messagesOf(['a1', 'a2', 'a3', 'b1'])
    const handler = ({ id }, { transaction }) =>
      send(transaction, id === 'a2' && !log.acked.includes('b1') ? 'SELECT nothing' : insert(id))
    await inbox.consume(source(), handler, { ...GROUPS, backoff: { firstMs: 100 } })
    expect((await rows()).filter((id) => id !== 'b1')).toEqual(['a1', 'a2', 'a3'])
  })

  test('a handler’s transaction is over when the next one’s begins', async () => {
    const [{ inbox, send }, lent, late] = [await setUp(), [], []]
    const useLate = async () => send(lent[0], insert('late'))
    const handler = (_, { transaction }) => {
      if (lent.push(transaction) === 2) late.push(useLate().catch(({ name }) => name))
    }
    await inbox.consume(messagesOf(['1', '2']).source(), handler, GROUPS)
    expect(await Promise.all(late)).toEqual(['TransactionEndedError'])
  })
})

test('on SQLite, deferring foreign keys does not pass to the next message', async () => {
  const [{ inbox }, seen] = [await onSqlite(), []]
  const handler = (_, { transaction }) => {
    seen.push(transaction.pragma('defer_foreign_keys', { simple: true }))
    transaction.pragma('defer_foreign_keys = ON')
  }
  await inbox.consume(messagesOf(numbered(3)).source(), handler, GROUPS)
  expect(seen).toEqual([0, 0, 0, 0])
})

describe('on PostgreSQL', () => {
  const STATE = `SELECT concat(current_user, '/', current_setting('app.tenant')) AS state`
  const functionOf = (name, body, returns = 'void') =>
    `CREATE FUNCTION ${name}() RETURNS ${returns} LANGUAGE plpgsql AS $$ BEGIN ${body}; END $$;`
  const SET_CONFIG = "SELECT set_config('app.tenant', 'other', true)"
  const ENTER = functionOf('enter', "SET LOCAL app.tenant = 'other'")

  test.each([
    ['SET LOCAL ROLE', 'SET LOCAL ROLE pg_monitor'],
    ['SET LOCAL', "SET LOCAL app.tenant = 'other'"],
    ['set_config', "SELECT set_config('app.' || 'tenant', 'other', true)"],
    ['a function', 'SELECT ENTER()', ENTER],
    ['a function’s function', 'SELECT log_in()', ENTER + functionOf('log_in', 'PERFORM enter()')],
    [
      'a function with a SQL body',
      'SELECT atomic()',
      "CREATE FUNCTION atomic() RETURNS text RETURN set_config('app.tenant', 'other', true)",
    ],
    [
      'dynamic SQL',
      'SELECT hook()',
      `CREATE TABLE hooks AS SELECT $q$${SET_CONFIG}$q$ AS text;
      ${functionOf('hook', 'EXECUTE (SELECT text FROM hooks)')}`,
    ],
    [
      'a built-in that runs text',
      "SELECT query_to_xml('SELECT set_' || $$config('app.tenant', 'other', true)$$, true, true, '')",
    ],
    ['an escaped name', String.raw`SELECT U&"set\005fconfig"('app.tenant', 'other', true)`],
    [
      'a SET that looks like an UPDATE’s',
      'SELECT hook()',
      functionOf('hook', "-- Update tenant\n SET LOCAL app.tenant = 'other'"),
    ],
    [
      'a constraint',
      insert('x'),
      "ALTER TABLE ledger ADD CHECK (set_config('app.tenant', 'other', true) > '')",
    ],
    [
      'a view',
      'SELECT * FROM door',
      "CREATE VIEW door AS SELECT set_config('app.tenant', 'other', true)",
    ],
    [
      'a trigger',
      insert('x'),
      `${ENTER} ${functionOf('fire', 'PERFORM enter(); RETURN NEW', 'trigger')}
      CREATE TRIGGER fire BEFORE INSERT ON ledger FOR EACH ROW EXECUTE FUNCTION fire()`,
    ],
  ])('what %s sets does not pass on, and the session’s own stays', async (_, statement, ddl) => {
    const { pool, open } = await pg.ledgerAt(server.url, { max: 1 })
    await pool.query(`SET app.tenant = 'own'; ${ddl ?? ''}`)
    const [inbox, states, { source, log }] = [await open(), new Set(), messagesOf(numbered(6))]
    async function handler({ id }, { transaction }) {
      states.add((await transaction.query(STATE)).rows[0].state)
      if (id % 2 === 1) await transaction.query(statement)
    }
    await inbox.consume(source(), handler, GROUPS)
    expect([...states, ...(await pg.column(pool, STATE))]).toEqual(Array(2).fill('postgres/own'))
    expect(log.acked).toEqual(numbered(6))
  })

  test.each([
    ['just before its group', 'before', 'read committed'],
    ['while its group runs', '1', 'read committed'],
    ['after the group’s snapshot', '1', 'repeatable read'],
  ])('a function that becomes a setter %s passes nothing on', async (_, when, isolation) => {
    const { pool, open } = await pg.ledgerAt(server.url, { max: 2 })
    const both = [await pool.connect(), await pool.connect()]
    for (const client of both) {
      await client.query(
        `SET app.tenant = 'own'; SET default_transaction_isolation = '${isolation}'`,
      )
      client.release()
    }
    await pool.query(functionOf('enter', 'NULL'))
    const inbox = await open()
    const migrate = () => pool.query(ENTER.replace('CREATE', 'CREATE OR REPLACE'))
    await inbox.consume(messagesOf(['a1', 'a2']).source(), () => {}, GROUPS)
    if (when === 'before') await migrate()
    let migrated = null
    async function handler({ id }, { transaction }) {
      if (id === when) migrated ??= migrate()
      await migrated
      await transaction.query(`INSERT INTO ledger ${STATE}`)
      await transaction.query('SELECT enter()')
    }
    await inbox.consume(messagesOf(numbered(4)).source(), handler, GROUPS)
    expect(await pg.column(pool, 'SELECT entry FROM ledger')).toEqual(Array(4).fill('postgres/own'))
  })

  test('a function that is created and dropped while its group runs passes nothing on', async () => {
    const { pool, open } = await pg.ledgerAt(server.url, { max: 2 })
    const both = [await pool.connect(), await pool.connect()]
    for (const client of both)
      await client.query("SET app.tenant = 'own'").then(() => client.release())
    async function handler({ id }, { transaction }) {
      await transaction.query(`INSERT INTO ledger ${STATE}`)
      if (id !== '1') return
      await pool.query(ENTER)
      await transaction.query('SELECT enter()')
      await pool.query('DROP FUNCTION enter')
    }
    const inbox = await open()
    await inbox.consume(messagesOf(numbered(4)).source(), handler, GROUPS)
    expect(await pg.column(pool, 'SELECT entry FROM ledger')).toEqual(Array(4).fill('postgres/own'))
    const record = (_, { transaction }) =>
      transaction.query('INSERT INTO ledger VALUES (txid_current())')
    await pool.query('TRUNCATE ledger')
    await (await open()).consume(messagesOf(numbered(4, 'later')).source(), record, GROUPS)
    expect(await pg.column(pool, 'SELECT DISTINCT entry FROM ledger')).toHaveLength(1)
  })

  test.each([
    ['an Outbox, a trigger and plain extensions', 'SELECT gen_salt($$md5$$)', 1],
    ['a function in C', 'SELECT * FROM dblink_get_connections()', 4],
  ])('with %s, messages share only what is safe', async (_, statement, transactions) => {
    const { pool, open } = await pg.ledgerAt(server.url)
    const UPSERT = `UPDATE counts AS c SET n = n + 1;
      INSERT INTO counts VALUES (0) ON CONFLICT (n) DO UPDATE SET n = 0; RETURN NEW`
    await pool.query(`CREATE EXTENSION citext; CREATE EXTENSION pgcrypto;
      CREATE FUNCTION dblink_get_connections() RETURNS text[] LANGUAGE c AS '$libdir/dblink';
      CREATE TABLE counts (n integer PRIMARY KEY); ${functionOf('tally', UPSERT, 'trigger')}
      CREATE TRIGGER tally BEFORE UPDATE ON ledger FOR EACH ROW EXECUTE FUNCTION tally()`)
    const outbox = await Outbox.open({ store: postgresStore(pool, { namespace: 'out' }) })
    async function handler(_, { transaction }) {
      await transaction.query(statement)
      await outbox.add({ body: 1 }, { transaction })
      await transaction.query('INSERT INTO ledger VALUES (txid_current())')
    }
    await (await open()).consume(messagesOf(numbered(4)).source(), handler, GROUPS)
    expect(await pg.column(pool, 'SELECT DISTINCT entry FROM ledger')).toHaveLength(transactions)
  })

  test.each([
    [
      'a view',
      'CREATE VIEW door AS SELECT text $$a$$',
      'CREATE OR REPLACE VIEW door AS SELECT @ AS text',
    ],
    [
      'a policy',
      'CREATE POLICY door ON ledger USING (true)',
      "ALTER POLICY door ON ledger USING (@ > '')",
    ],
    [
      'a default',
      "ALTER TABLE ledger ALTER entry SET DEFAULT ''",
      'ALTER TABLE ledger ALTER entry SET DEFAULT @',
    ],
    ['a domain', "CREATE DOMAIN door text DEFAULT ''", 'ALTER DOMAIN door SET DEFAULT @'],
  ])('groups end as soon as %s is changed to set something', async (_, before, change) => {
    const { pool, open } = await pg.ledgerAt(server.url)
    const inbox = await open()
    const handler = (_, { transaction }) =>
      transaction.query('INSERT INTO ledger VALUES (txid_current())')
    for (const [at, ddl] of [before, change].entries()) {
      await pool.query(ddl.replace('@', "set_config('app.tenant', 'other', true)"))
      await inbox.consume(messagesOf(numbered(3, `${at}`)).source(), handler, GROUPS)
    }
    expect(await pg.column(pool, 'SELECT DISTINCT entry FROM ledger')).toHaveLength(1 + 3)
  })

  test('a swallowed error is not blamed on the next message', async () => {
    const [{ inbox, rows }, onError] = [await onPostgres(), vi.fn()]
    const handler = ({ id }, { transaction }) =>
      id === '1' ? transaction.query('SELECT nothing').catch(() => {}) : pg.write(transaction, id)
    const options = { ...GROUPS, maxAttempts: 1, deadLetters: await Outbox.open(), onError }
    await inbox.consume(messagesOf(numbered(3)).source(), handler, options)
    expect(await rows()).toEqual(['0', '2'])
    expect(onError.mock.calls).toMatchObject([[{ name: 'TransactionEndedError' }, { id: '1' }]])
  })

  test('a busy id in a group holds back its own key, and no other', async () => {
    const { inbox, rows } = await onPostgres()
    const { source, log } = messagesOf(['a1', 'a2', 'b1'])
    let consuming = null
    await inbox.receive('a1', () => {
      const handler = ({ id }, { transaction }) => pg.write(transaction, id)
      consuming = inbox.consume(source(), handler, GROUPS)
      return vi.waitFor(() => expect(log.acked).toEqual(['b1']), 30_000)
    })
    await consuming
    expect([await rows(), log.acked]).toEqual([
      ['b1', 'a2'],
      ['b1', 'a1', 'a2'],
    ])
  })

  test('a message that the store keeps failing on is left to itself', async () => {
    const [{ inbox, send, rows }, stop] = [await onPostgres(), new AbortController()]
    const OUT_OF_MEMORY = "DO $$ BEGIN RAISE SQLSTATE '53200'; END $$"
    const { source, log } = messagesOf(numbered(3))
    const handler = ({ id }, { transaction }) =>
      send(transaction, id === '1' ? OUT_OF_MEMORY : insert(id))
    const consuming = inbox.consume(source(), handler, { ...GROUPS, signal: stop.signal })
    await vi.waitFor(() => expect(log.acked).toHaveLength(2), 30_000)
    stop.abort()
    await consuming
    expect([(await rows()).sort(), log.handedBack]).toEqual([['0', '2'], ['1']])
  })

  test('groups that deadlock cost no attempts', async () => {
    const [{ inbox, rows }, onError, locked] = [await onPostgres(), vi.fn(), new Set()]
    async function handler({ id }, { transaction }) {
      await transaction.query(`SELECT pg_advisory_xact_lock(${[1, 2, 2, 1][id]})`)
      locked.add(id)
      await vi.waitFor(() => expect(locked.size).toBeGreaterThan(1), 30_000)
      await pg.write(transaction, id)
    }
    const options = { groupSize: 2, maxAttempts: 1, deadLetters: await Outbox.open(), onError }
    await inbox.consume(messagesOf(numbered(4)).source(), handler, options)
    expect([(await rows()).sort(), onError.mock.calls]).toEqual([numbered(4), []])
    expect(inbox.stats().failed).toBe(2)
  })

  test.each([1, 32])('a kill of the server uses up no attempts, in groups of %i', async (size) => {
    const [{ inbox, rows }, deadLetters] = [await onPostgres(), await Outbox.open()]
    let restarted = null
    async function handler({ id }, { transaction }) {
      if (id === '2' && !restarted) {
        restarted = server.kill().then(server.restart)
        await transaction.query('SELECT pg_sleep(30)').catch(() => Promise.reject(new Error('own')))
      }
      await pg.write(transaction, id)
    }
    const options = { ...GROUPS, groupSize: size, maxAttempts: 1, deadLetters }
    await inbox.consume(messagesOf(numbered(5)).source(), handler, options)
    await restarted
    expect([(await rows()).sort(), (await deadLetters.stats()).dead]).toEqual([numbered(5), 0])
  })
})

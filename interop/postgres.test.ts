import pg from 'pg'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { storeContract } from '../src/stores/contract.js'
import { postgresStore } from '../src/stores/postgres.js'
import {
  type PgBouncer,
  type PostgresServer,
  startPgBouncer,
  startPostgres,
} from './support/postgres.js'
import { age, column, emptied, hold, ledgerAt, rowsOf, write } from './support/postgres-ledger.js'
import { DAY_MS, LONGEST_IDS, named, nothing, numbered, refuse, SQL_TRAITS } from './support/sql.js'
import { suspendedLimit } from './support/time-limits.js'

const PATIENT = { timeout: 20_000 }
let server: PostgresServer
let bouncer: PgBouncer
beforeAll(async () => {
  server = await startPostgres(
    'fsync=off',
    'shared_preload_libraries=pg_stat_statements',
    'autovacuum=off',
  )
  bouncer = await startPgBouncer(server)
})
afterAll(async () => {
  await bouncer?.stop()
  await server?.stop()
})

describe.each([
  ['PostgreSQL', () => server.url],
  ['PgBouncer in transaction mode', () => bouncer.through(server.url)],
])('on %s', (_, url) => {
  const cases = storeContract(async () => {
    const pool = await emptied(url())
    return {
      store: (namespace) => postgresStore(pool, { namespace }),
      elapse: (ms) => age(pool, ms),
      writeRow: write,
      readRows: () => rowsOf(pool),
      tearDown: () => pool.end(),
    }
  }, SQL_TRAITS)
  for (const { name, run } of cases) test(name, run)

  const swallow = (query) => query.catch(nothing)
  test.each([
    ['swallows a SQL error', (client) => swallow(client.query('SELECT 1/0'))],
    ['does not await a query that fails', (client) => void swallow(client.query('SELECT 1/0'))],
    [
      'swallows a SQL error, and starts afresh',
      (client) =>
        swallow(client.query('SELECT 1/0')).then(() => client.query('/**/ ROLLBACK; BEGIN')),
    ],
    ['commits', (client) => client.query('COMMIT')],
    ['releases the client', (client) => client.release()],
    ['commits unseen', (client) => swallow(client.query('SELECT 1; COMMIT'))],
    ['rolls back unseen, and begins again', (client) => client.query('SELECT 1; ROLLBACK; BEGIN')],
    [
      'rolls back and writes in one text',
      (client) => client.query("SELECT 1; ROLLBACK; INSERT INTO ledger VALUES ('outside')"),
    ],
    [
      'queues a write behind a commit',
      (client) => Promise.allSettled([client.query('SELECT 1; END'), write(client, 'outside')]),
    ],
    [
      'commits in a way that its text hides',
      async (client) => {
        await client.query('SET LOCAL standard_conforming_strings = off')
        await swallow(client.query("SELECT '\\''; COMMIT; SELECT ''"))
      },
    ],
    ...['ROLLBACK', ' end work', '/* unseen */ ROLLBACK'].map((text) => [
      `writes after "${text}"`,
      async (client) => {
        await swallow(client.query(text))
        await swallow(write(client, 'outside'))
      },
    ]),
  ])('a handler that %s leaves nothing, and can be retried', async (_, misbehave) => {
    const { open, rows } = await ledgerAt(url())
    const inbox = await open()
    const call = inbox.receive('a', async ({ transaction }) => {
      await write(transaction, 'first')
      await misbehave(transaction)
    })
    await expect(call).rejects.toMatchObject(named('TransactionEndedError'))
    expect(await inbox.receive('a', ({ transaction }) => write(transaction, 'retry'))).toBe(
      'handled',
    )
    expect(await rows()).toEqual(['retry'])
  })

  test.each([
    ['in its own code', () => new Promise(nothing)],
    ['in a query', (client) => client.query('SELECT pg_sleep(600)')],
  ])('past the deadline, a handler that hangs %s is rolled back and cut off', async (_, hang) => {
    const { open, rows } = await ledgerAt(url())
    const inbox = await open()
    const limit = suspendedLimit(500)
    let kept: unknown
    const handler = async ({ transaction }) => {
      kept = transaction
      await write(transaction, 'hung')
      limit.enforce()
      await hang(transaction)
    }
    await expect(inbox.receive('a', handler, { timeoutMs: limit.ms })).rejects.toMatchObject(
      named('TimeoutError'),
    )
    const retry = async ({ transaction }) => {
      await expect(write(kept, 'late')).rejects.toMatchObject(named('TransactionEndedError'))
      await write(transaction, 'retry')
    }
    expect(await inbox.receive('a', retry, { waitMs: 20_000 })).toBe('handled')
    expect(await rows()).toEqual(['retry'])
  })

  test('twenty consumers that start at once make one set of tables', async () => {
    const { pool, open } = await ledgerAt(url(), { max: 20 })
    const inboxes = await Promise.all(
      numbered(20).map((_, at) => open({ namespace: `n${at % 2}`, retentionMs: DAY_MS })),
    )
    await Promise.all(
      inboxes.map((inbox) => inbox.receive('a', ({ transaction }) => write(transaction, 'a'))),
    )
    expect(await rowsOf(pool)).toEqual(['a', 'a'])
  })

  test('slow batches that overlap in different orders apply each id once', async () => {
    const { open, rows } = await ledgerAt(url())
    const ids = numbered(200)
    const consume = async (stride, at) => {
      const inbox = await open()
      let left = ids.map((_, index) => ids[(index * stride + at * 30) % ids.length])
      while (left.length > 0) {
        const batch = left.slice(0, 50)
        const outcomes = await inbox.receiveBatch(batch, (won, _, { transaction }) =>
          transaction.query('INSERT INTO ledger SELECT unnest($1::text[]) FROM pg_sleep(0.15)', [
            won,
          ]),
        )
        left = [...left.slice(50), ...batch.filter((_, index) => outcomes[index] === 'busy')]
      }
    }
    await Promise.all([1, 199, 7, 33].map(consume))
    expect(await rows()).toEqual(ids.toSorted())
  })
})

describe('a handler', () => {
  test('may recover from an error with a savepoint, and has the session’s own settings', async () => {
    const { open, rows } = await ledgerAt(server.url, { lock_timeout: 7000 })
    const inbox = await open()
    const holder = await hold(inbox, ['held'])
    await inbox.receiveBatch(['held', 'a'], async (_ids, _indexes, { transaction }) => {
      await transaction.query('SAVEPOINT mine')
      await transaction.query('SELECT 1/0').catch(() => transaction.query('ROLLBACK TO mine'))
      await write(transaction, (await column(transaction, 'SHOW lock_timeout'))[0])
    })
    holder.end()
    expect(await rows()).toEqual(['7s'])
  })

  test('may change the search path', async () => {
    const inbox = await (await ledgerAt(server.url)).open()
    await inbox.once('a', async ({ transaction }) => {
      await transaction.query('SET LOCAL search_path = pg_catalog')
      return 5
    })
    expect(await inbox.once('a', refuse)).toBe(5)
  })

  test('may take a role with no right to the tables, which its commit still has', async () => {
    const { pool, open, rows } = await ledgerAt(server.url)
    await pool.query(`CREATE ROLE tenant; GRANT USAGE ON SCHEMA public TO tenant;
      CREATE TABLE orders (); GRANT INSERT ON orders, ledger TO tenant;
      CREATE FUNCTION note_role() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO ledger VALUES (current_user); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER noted AFTER INSERT ON orders INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note_role()`)
    const inbox = await open()
    await inbox.once('a', async ({ transaction }) => {
      await transaction.query('SET LOCAL ROLE tenant; INSERT INTO orders DEFAULT VALUES')
      return 5
    })
    expect([await inbox.once('a', refuse), await rows()]).toEqual([5, ['tenant']])
  })

  test('under SERIALIZABLE is not failed by the store’s own statements', async () => {
    const options = '-c default_transaction_isolation=serializable'
    const inbox = await (await ledgerAt(server.url, { options })).open()
    const ids = numbered(300)
    const asked = [...ids, ...ids]
    expect(await Promise.all(asked.map((id) => inbox.once(id, () => id)))).toEqual(asked)
  })

  test('whose deferred constraint fails is not handled', async () => {
    const { pool, open } = await ledgerAt(server.url)
    await pool.query('ALTER TABLE ledger ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED')
    const inbox = await open()
    const twice = ({ transaction }) => transaction.query("INSERT INTO ledger VALUES ('a'), ('a')")
    await expect(inbox.receive('a', twice)).rejects.toMatchObject({
      ...named('CommitRefusedError', /refused the commit/),
      cause: { code: '23505' },
    })
    expect(await inbox.has('a')).toBe(false)
  })

  test('costs two round trips besides its own, as does a duplicate', async () => {
    const { open } = await ledgerAt(server.url)
    const inbox = await open()
    const query = vi.spyOn(pg.Client.prototype, 'query')
    onTestFinished(() => query.mockRestore())
    const trips = () => query.mock.calls.filter(([text]) => !text.includes('SKIP LOCKED')).length
    await inbox.receiveBatch(numbered(100), nothing)
    expect(trips()).toBe(2)
    await inbox.receive('m1', refuse)
    expect(trips()).toBe(4)
  })

  test('that holds a batch does not make its duplicates busy', async () => {
    const inbox = await (await ledgerAt(server.url)).open({ expiry: 'last-seen' })
    await inbox.receive('old', nothing)
    const holder = await hold(inbox, ['old', 'new'])
    expect(await inbox.receiveBatch(['old', 'new'], refuse)).toEqual(['duplicate', 'busy'])
    const waiting = inbox.receive('new', refuse, { waitMs: 20_000 })
    holder.end()
    expect(await waiting).toBe('duplicate')
  })

  test('runs at the pool’s isolation level, and copies are still handled once', async () => {
    const options = '-c default_transaction_isolation=repeatable\\ read'
    const { open, rows } = await ledgerAt(server.url, { options })
    const [inbox] = await Promise.all([1, 2, 3].map(() => open({ retentionMs: DAY_MS })))
    const handler = async ({ transaction }) =>
      write(transaction, (await column(transaction, 'SHOW transaction_isolation'))[0])
    await Promise.all(numbered(30).map(() => inbox.receive('a', handler)))
    expect(await rows()).toEqual(['repeatable read'])
  })
})

describe('the server', () => {
  test('counts all claims as a few queries in pg_stat_statements', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const inbox = await open()
    await pool.query('CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()')
    for (const id of numbered(100)) {
      await inbox.once(id, () => id)
      await inbox.receiveBatch([id, `${id}+`], nothing)
      await inbox.has(id)
    }
    expect((await pool.query('SELECT FROM pg_stat_statements')).rowCount).toBeLessThan(15)
  })

  test('spends one transaction id on a message, and a few on a batch with a busy id', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const inbox = await open()
    const next = async () => Number((await column(pool, 'SELECT txid_current()'))[0])
    async function spentOn(work) {
      const before = await next()
      await work()
      return (await next()) - before - 1
    }
    expect(await spentOn(() => inbox.once('a', () => 1))).toBe(1)
    const holder = await hold(inbox, ['m250'])
    let outcomes = []
    const spent = await spentOn(async () => {
      outcomes = await inbox.receiveBatch(numbered(500), nothing)
    })
    holder.end()
    expect(outcomes).toEqual(numbered(500).map((id) => (id === 'm250' ? 'busy' : 'handled')))
    expect(spent).toBeLessThan(8)
  })
})

describe('a raised retention', () => {
  const HOUR_MS = DAY_MS / 24

  test('keeps the live ids, and those of consumers that still run, but revives none', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const running = await open({ retentionMs: HOUR_MS })
    await running.receive('expired', nothing)
    await age(pool, 0.6 * HOUR_MS)
    await running.once('before', () => 1)
    await age(pool, 0.6 * HOUR_MS)
    const during = await hold(running, ['during'])
    await open({ retentionMs: DAY_MS })
    during.end()
    await during.outcome
    await running.receive('after', nothing)
    const live = () =>
      Promise.all(['before', 'during', 'after', 'expired'].map((id) => running.has(id)))

    await age(pool, 23 * HOUR_MS)
    expect(await live()).toEqual([true, true, true, false])
    expect(await running.once('before', refuse)).toBe(1)
    expect(await running.receiveBatch(['during', 'after'], refuse)).toEqual([
      'duplicate',
      'duplicate',
    ])
    // Opening removes what has expired, and the old setting shortens no life.
    await open({ retentionMs: HOUR_MS })
    expect(await live()).toEqual([true, true, true, false])
    await running.receive('lowered', nothing)
    await age(pool, 1.1 * HOUR_MS)
    expect([...(await live()), await running.has('lowered')]).toEqual(Array(5).fill(false))
  })

  test('may be for good, and come from reconfigure', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const inbox = await open()
    await inbox.receive('a', nothing)
    await inbox.reconfigure({ retentionMs: null })
    await inbox.reconfigure({ retentionMs: HOUR_MS })
    await age(pool, 1000 * DAY_MS)
    expect(await (await open()).receive('a', refuse)).toBe('duplicate')
  })
})

describe('ids', () => {
  test('of the greatest length fit the index, under the longest namespace', async () => {
    const inbox = await (await ledgerAt(server.url)).open({ namespace: LONGEST_IDS[2] })
    await inbox.receiveBatch(LONGEST_IDS, nothing)
    expect(await inbox.receiveBatch(LONGEST_IDS, refuse)).toEqual(Array(3).fill('duplicate'))
  })

  test('stay text, and need nothing of the pool’s type parsers', async () => {
    const types = { getTypeParser: (oid) => (oid === 25 ? String : () => 'garbled') }
    const { open } = await ledgerAt(server.url, { types })
    const text = "'); DROP TABLE ledger; --\\\0"
    const inbox = await open({ namespace: text })
    await inbox.once(text, () => text, { fingerprint: text })
    expect(await inbox.once(text, refuse, { fingerprint: text })).toBe(text)
  })

  test('are kept seven days by default, and any retention can be given', async () => {
    const { open } = await ledgerAt(server.url)
    expect((await open()).settings.retentionMs).toBe(7 * DAY_MS)
    for (const retentionMs of [60_000.5, 1e14, 1e300]) {
      const inbox = await open({ retentionMs })
      await inbox.receive(`${retentionMs}`, nothing)
      expect(await inbox.has(`${retentionMs}`)).toBe(true)
    }
  })

  test('that expired are removed a step at a time, and the live ones stay', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const count = async () => (await column(pool, 'SELECT count(*)::int FROM softstate_ids'))[0]
    const first = await open()
    await first.receiveBatch(numbered(20_000), nothing)
    await first.close()
    await age(pool, 8 * DAY_MS)
    const inbox = await open()
    expect(await count()).toBe(19_000)
    await inbox.receive('m19999', nothing)
    await expect.poll(count, PATIENT).toBe(1)
    expect(await inbox.has('m19999')).toBe(true)
  })

  test('that cannot be removed cause a warning, and messages go on', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const inbox = await open()
    await pool.query(`CREATE FUNCTION deny() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RAISE ''no deleting''; END';
      CREATE TRIGGER deny BEFORE DELETE ON softstate_ids EXECUTE FUNCTION deny()`)
    const warn = vi.spyOn(process, 'emitWarning').mockImplementation(nothing)
    const now = vi.spyOn(performance, 'now')
    onTestFinished(() => void [warn.mockRestore(), now.mockRestore()])
    const warning = () => warn.mock.calls.flat().find((each) => /no deleting/.test(`${each}`))
    for (let seconds = 0; !warning(); seconds++) {
      now.mockReturnValue(1000 * seconds)
      expect(await inbox.receive(`m${seconds}`, nothing)).toBe('handled')
    }
    expect(warning()).toMatchObject(named('SoftstateWarning', /^Deleting expired ids/))
  })
})

test('bad arguments are refused by name', () => {
  const pool = new pg.Pool({ connectionString: server.url })
  const client = new pg.Client(server.url)
  expect(() => postgresStore(client, { namespace: 'a' })).toThrow(/must be a Pool/)
  expect(() => postgresStore(pool)).toThrow(/namespace/)
  expect(() => postgresStore(pool, { namespace: 'a', timeoutMs: 0 })).toThrow(/timeoutMs/)
  expect(() => postgresStore(pool, { namespace: 'a', table: 'b' })).toThrow(/table/)
  expect(() => postgresStore(pool, { namespace: 'a', schema: 'é'.repeat(32) })).toThrow(/schema/)
  expect(() => postgresStore(pool, { namespace: 'a', migrate: 'no' })).toThrow(/migrate/)
})

import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import pg from 'pg'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { SCHEMA } from '../packages/core/src/stores/postgres/schema.js'
import { storeContract } from '../src/stores/contract.js'
import { postgresStore } from '../src/stores/postgres.js'
import {
  type PgBouncer,
  type PostgresServer,
  startPgBouncer,
  startPostgres,
} from './support/postgres.js'
import {
  age,
  column,
  emptied,
  hold,
  ledgerAt,
  poolFor,
  rowsOf,
  write,
} from './support/postgres-ledger.js'
import { ROOT } from './support/project.js'
import {
  DAY_MS,
  expectFixture,
  fixtureSql,
  LONGEST_IDS,
  named,
  nothing,
  numbered,
  refuse,
  SQL_TRAITS,
} from './support/sql.js'

const PATIENT = { timeout: 20_000 }
let server: PostgresServer
let bouncer: PgBouncer
beforeAll(async () => {
  server = await startPostgres('fsync=off')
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
    let kept: unknown
    const handler = async ({ transaction }) => {
      kept = transaction
      await write(transaction, 'hung')
      await hang(transaction)
    }
    await expect(inbox.receive('a', handler, { timeoutMs: 500 })).rejects.toMatchObject(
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

  test('whose deferred constraint fails is not handled', async () => {
    const { pool, open } = await ledgerAt(server.url)
    await pool.query('ALTER TABLE ledger ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED')
    const inbox = await open()
    const twice = ({ transaction }) => transaction.query("INSERT INTO ledger VALUES ('a'), ('a')")
    await expect(inbox.receive('a', twice)).rejects.toMatchObject({
      ...named('StoreFailedError', /refused the commit/),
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
})

describe('the tables', () => {
  const page = readFileSync(join(ROOT, 'docs/messages/postgres.md'), 'utf8')
  const sqlBlocks = [...page.matchAll(/```sql\n([\s\S]*?)```/g)].map(([, sql]) => sql)

  test('can be made by the migration in the docs, for a role without DDL', async () => {
    const [grants, migration] = sqlBlocks.slice(-2)
    expect(migration.trim()).toBe(SCHEMA.trim())
    const { pool, open } = await ledgerAt(server.url)
    await pool.query('CREATE ROLE consumer LOGIN; GRANT USAGE ON SCHEMA public TO consumer')
    const on = poolFor(server.url.replace('postgres@', 'consumer@'))
    onTestFinished(() => on.end())
    await expect(open({ on })).rejects.toMatchObject(named('StoreFailedError', /migration/))
    await pool.query(migration)
    await expect(open({ on })).rejects.toMatchObject(named('StoreFailedError', /permission/))
    await pool.query(grants)
    const inbox = await open({ on, expiry: 'last-seen' })
    expect([await inbox.once('a', () => 1), await inbox.once('a', refuse)]).toEqual([1, 1])
    expect(await inbox.forget('a')).toBe(true)
  })

  test('go in the first schema of the search path', async () => {
    const { pool, open } = await ledgerAt(server.url, { options: '-c search_path="A\\ b",public' })
    await pool.query('CREATE SCHEMA "A b"')
    await (await open()).receive('a', nothing)
    expect(await (await open()).receive('a', refuse)).toBe('duplicate')
    expect(await column(pool, 'SELECT count(*)::int FROM "A b".softstate_ids')).toEqual([1])
  })

  test('of format 1 open whole', async () => {
    const { pool, open } = await ledgerAt(server.url)
    await pool.query(fixtureSql('postgres-v1'))
    await expectFixture(await open({ namespace: 'billing.eu' }))
  })

  test.each([
    ['UPDATE softstate_format SET version = 2', 'StoreVersionError'],
    ['DELETE FROM softstate_format', 'StoreDamagedError'],
    ['DROP TABLE softstate_format', 'StoreDamagedError'],
    ['DROP TABLE softstate_ids', 'StoreDamagedError'],
    [`UPDATE softstate_namespaces SET settings = '{"retentionMs":-1}'`, 'StoreDamagedError'],
  ])('are refused, and left alone, after %s', async (damage, name) => {
    const { pool, open } = await ledgerAt(server.url)
    await open()
    await pool.query(damage)
    const settings = () => column(pool, 'SELECT settings FROM softstate_namespaces')
    const before = await settings()
    await expect(open({ retentionMs: 5 })).rejects.toMatchObject({ name })
    expect(await settings()).toEqual(before)
  })
})

test('bad arguments are refused by name', () => {
  const pool = new pg.Pool({ connectionString: server.url })
  const client = new pg.Client(server.url)
  expect(() => postgresStore(client, { namespace: 'a' })).toThrow(/must be a Pool/)
  expect(() => postgresStore(pool)).toThrow(/namespace/)
  expect(() => postgresStore(pool, { namespace: 'a', timeoutMs: 0 })).toThrow(/timeoutMs/)
  expect(() => postgresStore(pool, { namespace: 'a', table: 'b' })).toThrow(/table/)
})

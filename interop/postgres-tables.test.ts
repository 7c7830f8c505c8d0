import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { Outbox } from '../src/index.js'
import { postgresMigration, postgresStore } from '../src/stores/postgres.js'
import { type PostgresServer, startPostgres } from './support/postgres.js'
import { age, column, hold, ledgerAt, poolFor } from './support/postgres-ledger.js'
import { ROOT } from './support/project.js'
import { DAY_MS, expectFixture, fixtureSql, named, nothing, refuse } from './support/sql.js'
import { suspendedLimit } from './support/time-limits.js'

const PATIENT = { timeout: 20_000 }
const ALL_TABLES = 'softstate_ids, softstate_namespaces, softstate_format'
let server: PostgresServer
beforeAll(async () => {
  server = await startPostgres('fsync=off')
})
afterAll(() => server?.stop())

function poolAs(role) {
  const pool = poolFor(server.url.replace('postgres@', `${role}@`))
  onTestFinished(() => pool.end())
  return pool
}

async function expectWorking(inbox) {
  expect([await inbox.once('new', () => 1), await inbox.once('new', refuse)]).toEqual([1, 1])
}

describe('the exported migration', () => {
  test('and the grants in the docs serve a role without DDL', async () => {
    const page = readFileSync(join(ROOT, 'docs/messages/postgres.md'), 'utf8')
    const [, grants] = page.match(/```sql\n(SET search_path[\s\S]*?)```/)
    const { pool, open } = await ledgerAt(server.url)
    await pool.query('CREATE ROLE consumer LOGIN')
    const schema = 'messaging'
    const on = poolAs('consumer')
    await expect(open({ on, schema })).rejects.toMatchObject(
      named('StoreFailedError', /postgresMigration/),
    )
    await pool.query(postgresMigration({ schema }))
    await expect(open({ on, schema })).rejects.toMatchObject(
      named('StoreFailedError', /permission/),
    )
    await pool.query(grants)
    const inbox = await open({ on, schema, expiry: 'last-seen' })
    await expectWorking(inbox)
    expect(await inbox.forget('new')).toBe(true)
    const outbox = await Outbox.open({ store: postgresStore(on, { namespace: 'app', schema }) })
    onTestFinished(() => outbox.close())
    await outbox.add(['a', 'b', 'c'].map((id) => ({ id, key: 'k', body: null })))
    expect(await outbox.discard('a')).toBe(true)
    outbox.deliver(() => {})
    await vi.waitFor(async () => expect((await outbox.stats()).pending).toBe(0), 20_000)
  })

  test.each([
    ['no tables', 'SELECT', /softstate_format is missing/],
    ['format 1', fixtureSql('postgres-v1'), /version 1/],
  ])('is asked for with migrate: false, from %s', async (_, before, message) => {
    const { pool, open } = await ledgerAt(server.url)
    await pool.query(before)
    const objects = () => column(pool, 'SELECT count(*) FROM pg_attribute')
    const count = await objects()
    await expect(open({ migrate: false })).rejects.toMatchObject(
      named('StoreVersionError', message),
    )
    expect(await objects()).toEqual(count)
    await pool.query(postgresMigration())
    await expectWorking(await open({ migrate: false }))
  })

  test('succeeds after the application has started, while a handler runs', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const inbox = await open()
    const holder = await hold(inbox, ['a'])
    const [, , { rows }] = await pool.query(
      `BEGIN; ${postgresMigration()} SHOW search_path; COMMIT`,
    )
    expect(rows).toEqual([{ search_path: '"$user", public' }])
    holder.end()
    expect([await holder.outcome, await inbox.has('a')]).toEqual([['handled'], true])
  })

  test('leaves a later format alone', async () => {
    const { pool, open } = await ledgerAt(server.url)
    await open()
    await pool.query('UPDATE softstate_format SET version = 3')
    await expect(pool.query(postgresMigration())).rejects.toThrow(/later version/)
  })
})

describe('the tables’ schema', () => {
  test('is the first of the search path', async () => {
    const { pool, open } = await ledgerAt(server.url, { options: '-c search_path="A\\ b",public' })
    await pool.query('CREATE SCHEMA "A b"')
    await (await open()).receive('a', nothing)
    expect(await (await open()).receive('a', refuse)).toBe('duplicate')
    expect(await column(pool, 'SELECT count(*)::int FROM "A b".softstate_ids')).toEqual([1])
  })

  test.each(['messaging', `É'"$$ \\$migration$ @schema`])('may be given as %s', async (schema) => {
    const { pool, open } = await ledgerAt(server.url)
    const holder = await hold(await open(), ['new'])
    await expectWorking(await open({ schema }))
    holder.end()
    await pool.query(postgresMigration({ schema }))
    expect(await (await open({ schema, migrate: false })).has('new')).toBe(true)
    const places = await column(
      pool,
      "SELECT schemaname FROM pg_tables WHERE tablename = 'softstate_ids'",
    )
    expect(places).toContain(schema)
  })

  test('is the same for every role, whatever $user is', async () => {
    const { pool, open } = await ledgerAt(server.url)
    await (await open()).receive('new', nothing)
    await pool.query(`CREATE ROLE maker LOGIN; CREATE SCHEMA AUTHORIZATION maker;
      CREATE ROLE reader LOGIN SUPERUSER; ALTER ROLE reader SET search_path = maker, public`)
    await open({ on: poolAs('maker') })
    await expectWorking(await open({ on: poolAs('reader') }))
    expect(await column(pool, 'SELECT count(*)::int FROM maker.softstate_ids')).toEqual([1])
  })
})

describe('tables that were emptied or dropped', () => {
  test('under an open Inbox never give its ids to another namespace', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const first = await open()
    await pool.query('TRUNCATE softstate_ids, softstate_namespaces RESTART IDENTITY')
    await first.receive('a', nothing)
    expect(await (await open({ namespace: 'second' })).receive('a', nothing)).toBe('handled')
    expect(await (await open()).receive('a', refuse)).toBe('duplicate')
  })

  test.each([
    [`DROP TABLE ${ALL_TABLES}`, true],
    ['DROP TABLE softstate_ids', true],
    [`TRUNCATE ${ALL_TABLES}`, false],
    ['DROP FUNCTION softstate_keep', true],
  ])('open after %s', async (change, migrate) => {
    const { pool, open } = await ledgerAt(server.url)
    await (await open()).receive('a', nothing)
    await pool.query(change)
    await expectWorking(await open({ migrate }))
    expect(await column(pool, 'TABLE softstate_format')).toEqual([2])
  })

  test.each(['DROP TABLE', 'TRUNCATE'])('of format 1 open after %s', async (command) => {
    const { pool, open } = await ledgerAt(server.url)
    await pool.query(`${fixtureSql('postgres-v1')}; ${command} ${ALL_TABLES}`)
    await expectWorking(await open())
  })

  test.each([
    ['UPDATE softstate_format SET version = 3', 'StoreVersionError', /upgrade/],
    ['DELETE FROM softstate_format', 'StoreDamagedError', /softstate_format.*postgresMigration/],
    ['DROP TABLE softstate_format', 'StoreDamagedError', /softstate_format.*postgresMigration/],
    ['DROP TABLE softstate_namespaces', 'StoreDamagedError', /softstate_namespaces.*Restore/],
    [`UPDATE softstate_namespaces SET settings = '{"retentionMs":-1}'`, 'StoreDamagedError', /./],
  ])('are refused, and their ids left alone, after %s', async (damage, name, message) => {
    const { pool, open } = await ledgerAt(server.url)
    await (await open()).receive('a', nothing)
    await pool.query(damage)
    const ids = () => column(pool, 'SELECT softstate_ids::text FROM softstate_ids')
    const before = await ids()
    await expect(open({ retentionMs: 5 })).rejects.toMatchObject(named(name, message))
    expect(await ids()).toEqual(before)
  })
})

test.each(['postgres-v1', 'postgres-v2'])('the fixture %s opens whole', async (name) => {
  const { pool, open } = await ledgerAt(server.url)
  await pool.query(fixtureSql(name))
  const inbox = await open({ namespace: 'billing.eu' })
  await expectFixture(inbox)
  expect(await inbox.has('kept-by-a-raise')).toBe(name === 'postgres-v2')
})

describe('the migration from format 1', () => {
  /** As a consumer of that format sends them. */
  const oldClaim = (id) =>
    `CALL public.softstate_claim(1, '{${Buffer.from(`s${id}`).toString('hex')}}', 60000, false, false, NULL)`
  const OLD_EXPIRY = 'DELETE FROM public.softstate_ids WHERE expires_at <= now()'

  async function behindOldHandler() {
    const ledger = await ledgerAt(server.url)
    await ledger.pool.query(fixtureSql('postgres-v1'))
    const old = await ledger.pool.connect()
    onTestFinished(() => old.release())
    await old.query(`BEGIN; ${oldClaim('in-flight')}`)
    const waiting = "FROM pg_stat_activity WHERE wait_event = 'relation'"
    const untilWaiting = (ms) =>
      expect
        .poll(
          () => column(ledger.pool, `SELECT 1 ${waiting} AND now() - query_start > '${ms} ms'`),
          PATIENT,
        )
        .toEqual([1])
    const killWaiting = () => ledger.pool.query(`SELECT pg_terminate_backend(pid) ${waiting}`)
    return { ...ledger, old, untilWaiting, killWaiting }
  }

  test('outlasts timeoutMs, makes other opens wait, and stops the old consumer', async () => {
    const { open, old, untilWaiting } = await behindOldHandler()
    const limit = suspendedLimit(1000)
    const opening = Promise.all(
      [1, 2, 3].map(() => open({ namespace: 'other', timeoutMs: limit.ms })),
    )
    await untilWaiting(0)
    await limit.during(untilWaiting(1500).then(nothing))
    await old.query('COMMIT')
    for (const inbox of await opening) expect(await inbox.has('in-flight')).toBe(true)
    await expect(old.query(oldClaim('in-flight'))).rejects.toThrow(/does not exist/)
    await expect(old.query(OLD_EXPIRY)).rejects.toThrow(/does not exist/)
  })

  test('that is killed leaves format 1, and runs again', async () => {
    const { open, old, untilWaiting, killWaiting } = await behindOldHandler()
    const killed = expect(open()).rejects.toMatchObject(named('StoreFailedError'))
    await untilWaiting(0)
    await killWaiting()
    await killed
    await old.query(`COMMIT; ${oldClaim('later')}`)
    await expectFixture(await open({ namespace: 'billing.eu' }))
    expect(await (await open({ namespace: 'other' })).has('later')).toBe(true)
  })

  test('lets a raise keep the ids of that format', async () => {
    const { pool, open } = await ledgerAt(server.url)
    await pool.query(`${fixtureSql('postgres-v1')};
      UPDATE softstate_namespaces SET settings = '{"retentionMs": 60000}'`)
    await pool.query(oldClaim('a'))
    const inbox = await open({ namespace: 'other', retentionMs: DAY_MS })
    await age(pool, 0.9 * DAY_MS)
    expect(await inbox.has('a')).toBe(true)
    await age(pool, 0.2 * DAY_MS)
    expect(await inbox.has('a')).toBe(false)
  })
})

import { createClient } from '@redis/client'
import Database from 'better-sqlite3'
import { CompiledQuery, Kysely, PostgresDialect } from 'kysely'
import pg from 'pg'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { postgresStore } from '../src/stores/postgres.js'
import { redisStore } from '../src/stores/redis.js'
import { expectFixtureReplay, fixture, routeCases } from '../test/http/route-cases.js'
import { expectProblem, gate, ledgerOf, post, routeOn, seen } from '../test/http/route-trial.js'
import { type PostgresServer, startPostgres } from './support/postgres.js'
import { startRedis } from './support/redis.js'
import { runRouteKills } from './support/route-kills.js'
import { routeSqliteCases } from './support/route-sqlite-cases.js'

describe('on SQLite', () => routeSqliteCases(Database))

describe('on PostgreSQL', () => {
  let server: PostgresServer
  beforeAll(async () => {
    server = await startPostgres('fsync=off')
  })
  afterAll(() => server?.stop())

  const backendWith = (more) => ({
    isDurable: true,
    isShared: true,
    hasTransactions: true,
    async create() {
      const pool = new pg.Pool({ connectionString: server.url, max: 10 }).on('error', () => {})
      onTestFinished(() => pool.end())
      await pool.query(`DROP SCHEMA public CASCADE; CREATE SCHEMA public;
        CREATE TABLE ledger (entry text UNIQUE)`)
      const store = () => postgresStore(pool, { namespace: 'app' })
      return { pool, store, ...ledgerOf(pool), ...more(pool) }
    },
  })
  const plain = backendWith(() => ({}))
  const underKysely = backendWith((pool) => {
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) })
    const transact = (work) =>
      db
        .transaction()
        .execute((trx) => work(trx, (sql) => trx.executeQuery(CompiledQuery.raw(sql))))
    const write = (trx, entry) => trx.insertInto('ledger').values({ entry }).execute()
    return { options: { transact }, write }
  })

  describe.each([
    ['in its own transaction', plain],
    ['in that of Kysely', underKysely],
  ])('%s', (_, backend) => {
    routeCases(backend)

    test('200 copies on a pool of ten run once, and other keys are served meanwhile', async () => {
      const { open, opened } = gate()
      const respond = async (_, __, run) => {
        if (run === 1) await opened
        return new Response(`run ${run}`)
      }
      const trial = await routeOn(backend, respond, { waitMs: 60_000 })
      const routes = [trial.route, (await trial.another()).route]
      const copies = Array.from({ length: 200 }, (_, at) => seen(routes[at % 2](post())))
      await vi.waitUntil(() => trial.runs === 1, { timeout: 30_000 })
      const others = Array.from({ length: 50 }, (_, at) => routes[at % 2](post({ key: `o${at}` })))
      for (const { status } of await Promise.all(others)) expect(status).toBe(200)
      expect(await trial.rows()).toHaveLength(50)
      open()
      for (const { text } of await Promise.all(copies)) expect(text).toBe('run 1')
      expect(trial.runs).toBe(51)
    })

    test('a full pool gives 503, and so does a server that is down', async () => {
      const trial = await routeOn(backend, undefined, { waitMs: 0 })
      const held = await Promise.all(Array.from({ length: 10 }, () => trial.place.pool.connect()))
      await expectProblem(trial.route(post()), 503)
      for (const client of held) client.release()
      await vi.waitUntil(() => trial.place.pool.idleCount === 10, { timeout: 30_000 })
      await server.kill()
      try {
        await vi.waitUntil(() => trial.place.pool.totalCount === 0, { timeout: 30_000 })
        await expectProblem(trial.route(post()), 503)
      } finally {
        await server.restart()
      }
      expect(await seen(trial.route(post()))).toMatchObject({ text: 'run 1', isReplay: false })
    })

    test('a response whose commit is refused is not sent', async () => {
      const trial = await routeOn(backend)
      await trial.place.pool.query(`ALTER TABLE ledger DROP CONSTRAINT ledger_entry_key,
        ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED; INSERT INTO ledger VALUES ('run 1')`)
      await expect(trial.route(post())).rejects.toMatchObject({ name: 'CommitRefusedError' })
      expect((await seen(trial.route(post()))).text).toBe('run 2')
    })
  })

  test('a response of format 1 is replayed', async () => {
    const trial = await routeOn(plain)
    await trial.place.pool.query(fixture('postgres.sql'))
    await expectFixtureReplay(trial.route)
  })

  test('two servers that are killed apply each key once, and give it one answer', async () => {
    const { faults, keys } = await runRouteKills(await server.createDatabase(), 6)
    expect(keys).toBeGreaterThan(0)
    expect(Object.entries(faults).filter(([, count]) => count > 0)).toEqual([])
  })
})

describe('on Redis', () => {
  let [server, client] = []
  beforeAll(async () => {
    server = await startRedis()
    client = await createClient({ url: server.url })
      .on('error', () => {})
      .connect()
  })
  afterAll(async () => {
    client?.destroy()
    await server?.stop()
  })
  const inNamespace = (namespace) => ({ store: () => redisStore(client, { namespace }) })
  const backend = {
    isDurable: true,
    isShared: true,
    // One namespace for all, since raising a new one's retention takes a second.
    async create() {
      for (const key of await client.keys('softstate:cases:s:*')) await client.del(key)
      return inNamespace('cases')
    },
  }
  routeCases(backend)

  test('a key has 24 hours to live', async () => {
    await (await routeOn({ create: () => inNamespace('day') })).route(post())
    const [key] = await client.keys('softstate:day:s:*')
    expect(await client.ttl(key)).toBeGreaterThan(86_400 - 60)
  })

  test('a response of format 1 is replayed', async () => {
    await client.mSet(JSON.parse(fixture('redis.json')))
    await expectFixtureReplay((await routeOn({ create: () => inNamespace('app') })).route)
  })

  test('a server that is down gives 503', async () => {
    const trial = await routeOn(backend)
    await trial.route(post())
    await server.kill()
    await expectProblem(trial.route(post()), 503)
  })
})

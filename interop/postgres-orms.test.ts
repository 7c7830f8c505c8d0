import { PrismaPg } from '@prisma/adapter-pg'
import { drizzle } from 'drizzle-orm/node-postgres'
import { pgTable, text } from 'drizzle-orm/pg-core'
import knex from 'knex'
import { CompiledQuery, Kysely, PostgresDialect } from 'kysely'
import postgres from 'postgres'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { postgresStore } from '../src/stores/postgres.js'
import { openOutbox } from '../test/outbox/trial.js'
import {
  type PgBouncer,
  type PostgresServer,
  startPgBouncer,
  startPostgres,
} from './support/postgres.js'
import { ledgerAt, write } from './support/postgres-ledger.js'
import { prismaClientClass, removePrismaClient } from './support/postgres-prisma.js'
import { named, nothing, refuse } from './support/sql.js'

let server: PostgresServer
let bouncer: PgBouncer
let url: string
beforeAll(async () => {
  server = await startPostgres('fsync=off')
  bouncer = await startPgBouncer(server)
  url = bouncer.through(server.url)
})
afterAll(async () => {
  await removePrismaClient()
  await bouncer?.stop()
  await server?.stop()
})

const ledger = pgTable('ledger', { entry: text() })

/** Each runs `work({ query, add })` in a transaction of the ORM's. */
const ORMS = {
  Kysely: (pool) => (work) =>
    new Kysely({ dialect: new PostgresDialect({ pool }) }).transaction().execute((trx) =>
      work({
        query: (sql) => trx.executeQuery(CompiledQuery.raw(sql)),
        add: (entry) => trx.insertInto('ledger').values({ entry }).execute(),
      }),
    ),
  Drizzle: (pool) => (work) =>
    drizzle(pool).transaction((tx) =>
      work({
        query: (sql) => tx.execute(sql),
        add: (entry) => tx.insert(ledger).values({ entry }),
      }),
    ),
  Knex() {
    const db = knex({ client: 'pg', connection: url })
    onTestFinished(() => db.destroy())
    return (work) =>
      db.transaction((trx) =>
        work({ query: (sql) => trx.raw(sql), add: (entry) => trx('ledger').insert({ entry }) }),
      )
  },
  async Prisma(pool) {
    const PrismaClient = await prismaClientClass()
    const prisma = new PrismaClient({ adapter: new PrismaPg(pool) })
    return (work) =>
      prisma.$transaction((tx) =>
        work({
          query: async (sql) => ({ rows: await tx.$queryRawUnsafe(sql) }),
          add: (entry) => tx.$executeRaw`INSERT INTO ledger VALUES (${entry})`,
        }),
      )
  },
  'postgres.js'() {
    const db = postgres(url, { prepare: false })
    onTestFinished(() => db.end())
    return (work) =>
      db.begin((tx) =>
        work({
          query: async (sql) => ({ rows: await tx.unsafe(sql) }),
          add: (entry) => tx`INSERT INTO ledger VALUES (${entry})`,
        }),
      )
  },
}

describe.each(Object.keys(ORMS))('within a transaction of %s', (name) => {
  async function setUp() {
    const { pool, open, rows } = await ledgerAt(url)
    return { pool, inbox: await open(), rows, transact: await ORMS[name](pool) }
  }

  test('the id commits or rolls back with the caller’s transaction', async () => {
    const { inbox, rows, transact } = await setUp()
    const stage = (trx) => inbox.receiveWithin(trx, 'a?$1', () => trx.add('a'))
    const abandoned = transact(async (trx) => {
      expect(await stage(trx)).toBe('staged')
      expect(await inbox.has('a?$1')).toBe(false)
      refuse()
    })
    await expect(abandoned).rejects.toThrow('refused')
    expect([await transact(stage), await transact(stage)]).toEqual(['staged', 'duplicate'])
    expect(await inbox.receive('a?$1', refuse)).toBe('duplicate')
    expect(await rows()).toEqual(['a'])
  })

  test('an Outbox’s messages commit or roll back with it', async () => {
    const { pool, transact } = await setUp()
    const outbox = await openOutbox(postgresStore(pool, { namespace: 'app' }))
    const add = (id, transaction) => outbox.add({ id, key: '?', body: '$1 ?' }, { transaction })
    await expect(transact((trx) => add('undone', trx).then(refuse))).rejects.toThrow('refused')
    await transact((trx) => add('a?$1', trx))
    expect(await outbox.list({ state: 'pending' })).toMatchObject([{ id: 'a?$1', body: '$1 ?' }])
  })

  test('a busy id or a failed handler leaves the rest of the transaction whole', async () => {
    const { inbox, rows, transact } = await setUp()
    await transact(async (trx) => {
      await inbox.receiveWithin(trx, 'a', () => trx.add('a'))
      await transact(async (other) => {
        expect(await inbox.receiveWithin(other, 'a', refuse)).toBe('busy')
        await other.add('other')
      })
      const throws = () => trx.add('thrown').then(refuse)
      await expect(inbox.receiveWithin(trx, 'b', throws)).rejects.toThrow('refused')
      await inbox.receiveWithin(trx, 'd', () => trx.add('d'))
    })
    expect(await rows()).toEqual(['a', 'd', 'other'])
    expect(await inbox.receiveBatch([...'abcd'], nothing)).toEqual([
      'duplicate',
      'handled',
      'handled',
      'duplicate',
    ])
  })

  test('a handler that swallows a SQL error is undone', async () => {
    const { inbox, rows, transact } = await setUp()
    let failure: unknown
    const ending = await transact(async (trx) => {
      const swallows = () => trx.add('a').then(() => trx.query('SELECT 1/0').then(nothing, nothing))
      failure = await inbox.receiveWithin(trx, 'a', swallows).catch((error) => error)
      await trx.add('after')
    }).catch((error) => error.code)
    expect([failure, await inbox.has('a')]).toMatchObject([named('TransactionEndedError'), false])
    // postgres.js itself gives up a transaction in which any query failed.
    expect([ending, await rows()]).toEqual(
      name === 'postgres.js' ? ['22012', []] : [undefined, ['after']],
    )
  })

  test('two messages at once are both refused', async () => {
    const { inbox, rows, transact } = await setUp()
    let calls = []
    // Kysely also reports that the transaction has failed.
    await transact(async (trx) => {
      calls = await Promise.allSettled(
        ['a', 'b'].map((id) => inbox.receiveWithin(trx, id, () => trx.add(id))),
      )
    }).catch(nothing)
    expect(calls.map(({ status }) => status)).toEqual(['rejected', 'rejected'])
    expect(calls[1].reason.message).toMatch(/one message at a time/)
    expect(await rows()).toEqual([])
  })
})

test('a client of pg is taken as it is, but only once its transaction has begun', async () => {
  const { pool, open, rows } = await ledgerAt(url)
  const inbox = await open()
  const client = await pool.connect()
  onTestFinished(() => client.release())
  for (const outside of [pool, client]) {
    await expect(inbox.receiveWithin(outside, 'a', refuse)).rejects.toThrow(/has begun/)
  }
  await client.query('BEGIN')
  expect(await inbox.receiveWithin(client, 'a', () => write(client, 'a'))).toBe('staged')
  await client.query('COMMIT')
  expect([await inbox.has('a'), await rows()]).toEqual([true, ['a']])
})

test('Drizzle also runs on a handler’s own transaction', async () => {
  const { open, rows } = await ledgerAt(url)
  const inbox = await open()
  await inbox.receive('a', ({ transaction }) =>
    drizzle(transaction).insert(ledger).values({ entry: 'a' }),
  )
  expect(await rows()).toEqual(['a'])
})

test('Kysely also runs on a handler’s own transaction', async () => {
  const { open, rows } = await ledgerAt(url)
  const inbox = await open()
  await inbox.receive('a', ({ transaction }) => {
    const client = { query: transaction.query, release() {} }
    const pool = { connect: async () => client, end: async () => {} }
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) })
    return db.insertInto('ledger').values({ entry: 'a' }).execute()
  })
  expect(await rows()).toEqual(['a'])
})

test('a transaction of Drizzle’s is refused in a handler’s own, and nests under receiveWithin', async () => {
  const { pool, open, rows } = await ledgerAt(url)
  const inbox = await open()
  const add = (db) => db.transaction((tx) => tx.insert(ledger).values({ entry: 'a' }))
  await expect(inbox.receive('a', ({ transaction }) => add(drizzle(transaction)))).rejects.toThrow()
  expect(await rows()).toEqual([])
  await drizzle(pool).transaction((tx) =>
    inbox.receiveWithin({ query: (sql) => tx.execute(sql) }, 'a', () => add(tx)),
  )
  expect([await inbox.has('a'), await rows()]).toEqual([true, ['a']])
})

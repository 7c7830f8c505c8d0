import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Inbox } from '../../src/index.js'
import { advantage, type Figure, type Measurement, type Row, reading } from '../row.js'
import { built } from '../support/built.js'
import { distantPort } from '../support/distant-port.js'
import { idsOf, range } from '../support/ids.js'
import { type Client, openPool, openSqlite, type Pool } from '../support/sql-drivers.js'

const CONSUMERS = 4
/** More than the pool's ten connections, so that calls queue. */
const MANY_CONSUMERS = 64
const BATCH = 100
const WARM_UP_MESSAGES = 3000
/** By the size of a batch: enough for a second or two. */
const TIMED_MESSAGES = { 1: 4000, [BATCH]: 40_000 }
/** Every tenth message repeats the one this far back, which is no longer in flight. */
const REPEAT_DISTANCE = 995

type Size = keyof typeof TIMED_MESSAGES

/** In one transaction, adds a row to `entries` for each id that is new. */
type Consume = (ids: string[]) => unknown

/** Handles all of the ids. */
type Drain = (ids: string[]) => Promise<unknown>

function inLoops(size: Size, consume: Consume, consumers = CONSUMERS): Drain {
  return (ids) => {
    let next = 0
    async function work(): Promise<void> {
      while (next < ids.length) {
        next += size
        await consume(ids.slice(next - size, next))
      }
    }
    return Promise.all(Array.from({ length: consumers }, work))
  }
}

async function measure(
  timed: number,
  drain: Drain,
  countEntries: () => unknown,
): Promise<Measurement> {
  const numbers = range(0, WARM_UP_MESSAGES + timed).map((at) =>
    at % 10 === 0 && at > REPEAT_DISTANCE ? at - REPEAT_DISTANCE : at,
  )
  const ids = idsOf('strings', numbers) as string[]
  await drain(ids.slice(0, WARM_UP_MESSAGES))
  const startMs = performance.now()
  await drain(ids.slice(WARM_UP_MESSAGES))
  const ms = performance.now() - startMs
  const { entries, messages } = Object(await countEntries())
  const expected = new Set(numbers).size
  if (Number(entries) !== expected || Number(messages) !== expected) {
    throw new Error('The wrong messages were handled')
  }
  return { metrics: { microsPerMessage: (1000 * ms) / timed } }
}

const TABLES = 'CREATE TABLE entries (message text); CREATE TABLE seen (id text PRIMARY KEY)'
const COUNT = 'SELECT count(*) AS entries, count(DISTINCT message) AS messages FROM entries'

function onPostgres(
  size: Size,
  prepare: (pool: Pool) => Consume | Promise<Consume>,
  consumers?: number,
) {
  return drainOnPostgres(TIMED_MESSAGES[size], async (pool) =>
    inLoops(size, await prepare(pool), consumers),
  )
}

function drainOnPostgres(timed: number, prepare: (pool: Pool) => Promise<Drain>) {
  return async (url: string): Promise<Measurement> => {
    const pool = openPool(url)
    await pool.query(`DROP SCHEMA public CASCADE; CREATE SCHEMA public; ${TABLES}`)
    return measure(timed, await prepare(pool), async () => (await pool.query(COUNT)).rows[0])
  }
}

export async function postgresInbox(pool: Pool): Promise<Inbox<Client>> {
  const { Inbox } = await built()
  const { postgresStore } =
    await built<typeof import('../../src/stores/postgres.js')>('stores/postgres.js')
  return Inbox.open({ store: postgresStore<Client>(pool, { namespace: 'bench' }) })
}

const addEntry = (client: Client, id: string) =>
  client.query('INSERT INTO entries VALUES ($1)', [id])

async function throughInbox(pool: Pool): Promise<Consume> {
  const inbox = await postgresInbox(pool)
  return ([id]) => inbox.receive(id, ({ transaction }) => addEntry(transaction, id))
}

function byHand(pool: Pool): Consume {
  return async ([id]) => {
    const client = await pool.connect()
    await client.query('BEGIN')
    const seen = await client.query('INSERT INTO seen VALUES ($1) ON CONFLICT DO NOTHING', [id])
    if (seen.rowCount > 0) await addEntry(client, id)
    await client.query('COMMIT')
    client.release()
  }
}

export async function startServer(roundTripMs = 0) {
  const { startPostgres } = await import('../../interop/support/postgres.js')
  const server = await startPostgres()
  if (roundTripMs === 0) return { context: server.url, tearDown: server.stop }
  const { port, close } = await distantPort(server.port, roundTripMs)
  return {
    context: server.url.replace(`:${server.port}/`, `:${port}/`),
    tearDown: () => server.stop().finally(close),
  }
}

export const inboxPostgresRow: Row<string> = {
  name: 'inbox-postgres',
  setUp: () => startServer(),
  contenders: {
    softstate: onPostgres(1, throughInbox),
    batches: onPostgres(BATCH, async (pool) => {
      const inbox = await postgresInbox(pool)
      return (ids) =>
        inbox.receiveBatch(ids, (fresh, _, { transaction }) =>
          transaction.query('INSERT INTO entries SELECT unnest($1::text[])', [fresh]),
        )
    }),
    'hand-written': onPostgres(1, byHand),
  },
  figures: figures('PostgreSQL'),
}

function queuedRow(name: string, where: string, roundTripMs: number, atLeast: number): Row<string> {
  return {
    name,
    setUp: () => startServer(roundTripMs),
    contenders: {
      softstate: onPostgres(1, throughInbox, MANY_CONSUMERS),
      'hand-written': onPostgres(1, byHand, MANY_CONSUMERS),
    },
    figures: [
      advantage(
        `Inbox on PostgreSQL, 64 in flight on a pool of ten, ${where}: speed against INSERT ON CONFLICT`,
        { metric: 'microsPerMessage', peer: 'hand-written', atLeast },
      ),
    ],
  }
}

export const inboxPostgresQueuedRows = [
  queuedRow('inbox-postgres-queued', 'on loopback', 0, 1.2),
  queuedRow('inbox-postgres-distant', 'a round trip of 2 ms', 2, 1.7),
]

/** The default of `consume`, which the hand-written loop gets too. */
const CONSUME_CONCURRENCY = 8
const CONSUMED_MESSAGES = 10_000

async function inGroups(pool: Pool): Promise<Drain> {
  const inbox = await postgresInbox(pool)
  async function* messagesOf(ids: string[]) {
    for (const id of ids) yield { id, body: id, ack() {} }
  }
  return (ids) =>
    inbox.consume(messagesOf(ids), ({ body }, { transaction }) => addEntry(transaction, body), {
      groupSize: 32,
    })
}

export const consumeRow: Row<string> = {
  name: 'consume-groups',
  setUp: () => startServer(),
  contenders: {
    softstate: drainOnPostgres(CONSUMED_MESSAGES, inGroups),
    'hand-written': drainOnPostgres(CONSUMED_MESSAGES, async (pool) =>
      inLoops(1, byHand(pool), CONSUME_CONCURRENCY),
    ),
  },
  figures: [
    advantage(
      'consume on PostgreSQL with groupSize 32: speed against a hand-written transaction a message',
      { metric: 'microsPerMessage', peer: 'hand-written', atLeast: 2.5 },
    ),
  ],
}

type Database = ReturnType<typeof openSqlite>

function onSqlite(
  size: Size,
  prepare: (database: Database, add: (id: string) => void) => Consume | Promise<Consume>,
) {
  return async (): Promise<Measurement> => {
    const folder = await mkdtemp(join(tmpdir(), 'softstate-bench-'))
    const database = openSqlite(join(folder, 'bench.db'))
    try {
      database.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; ${TABLES}`)
      const insert = database.prepare('INSERT INTO entries VALUES (?)')
      const consume = await prepare(database, (id) => void insert.run(id))
      return await measure(TIMED_MESSAGES[size], inLoops(size, consume), () =>
        database.prepare(COUNT).get(),
      )
    } finally {
      database.close()
      await rm(folder, { recursive: true })
    }
  }
}

async function sqliteInbox(database: Database): Promise<Inbox> {
  const { Inbox } = await built()
  const { sqliteStore } =
    await built<typeof import('../../src/stores/sqlite.js')>('stores/sqlite.js')
  return Inbox.open({ store: sqliteStore(database, { namespace: 'bench' }) })
}

export const inboxSqliteRow: Row = {
  name: 'inbox-sqlite',
  contenders: {
    softstate: onSqlite(1, async (database, add) => {
      const inbox = await sqliteInbox(database)
      return ([id]) => inbox.receive(id, () => add(id))
    }),
    batches: onSqlite(BATCH, async (database, add) => {
      const inbox = await sqliteInbox(database)
      return (ids) => inbox.receiveBatch(ids, (fresh) => fresh.forEach(add))
    }),
    'hand-written': onSqlite(1, (database, add) => {
      const [begin, mark, commit] = [
        'BEGIN IMMEDIATE',
        'INSERT INTO seen VALUES (?) ON CONFLICT DO NOTHING',
        'COMMIT',
      ].map((sql) => database.prepare(sql))
      return ([id]) => {
        begin.run()
        if (mark.run(id).changes > 0) add(id)
        commit.run()
      }
    }),
  },
  figures: figures('SQLite'),
}

function figures(database: string): Figure[] {
  const metric = 'microsPerMessage'
  const against = { metric, peer: 'hand-written' }
  return [
    reading(`Inbox on ${database}, one message a transaction: time a message`, {
      metric,
      unit: 'µs',
    }),
    advantage(`Inbox on ${database}: speed against INSERT ON CONFLICT`, {
      ...against,
      atLeast: 1,
    }),
    advantage(`Inbox on ${database}, batches of 100: speed against the same`, {
      ...against,
      ours: 'batches',
      atLeast: 10,
    }),
  ]
}

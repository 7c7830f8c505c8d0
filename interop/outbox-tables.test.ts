// What is particular to the Outbox on PostgreSQL.
import { randomUUID } from 'node:crypto'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { postgresMigration, postgresStore } from '../src/stores/postgres.js'
import { gate, HOUR_MS, idsOf, openOutbox, range, until, withIds } from '../test/outbox/trial.js'
import { type PostgresServer, startPostgres } from './support/postgres.js'
import { column, ledgerAt, poolFor, write } from './support/postgres-ledger.js'
import { transact } from './support/postgres-transact.js'
import { expectDeadLetters, fixtureSql, named, refuse } from './support/sql.js'

let server: PostgresServer
beforeAll(async () => {
  server = await startPostgres('fsync=off', 'autovacuum=off')
})
afterAll(() => server?.stop())

const outboxOn = (pool, options = {}) =>
  openOutbox(postgresStore(pool, { namespace: 'app', ...options }))

function ownPool(options) {
  const pool = poolFor(server.url, options)
  onTestFinished(() => pool.end())
  return pool
}

async function drain(outbox) {
  const sent = []
  const sender = outbox.deliver((message) => sent.push(message))
  await until(async () => expect(await outbox.stats()).toMatchObject({ pending: 0 }))
  await sender.stop()
  return sent
}

async function expectWorking(outbox) {
  await outbox.add(withIds(['a', 'b', 'c'], { key: 'k', to: 't' }))
  expect([await outbox.discard('b'), await outbox.retry('a')]).toEqual([true, true])
  expect(idsOf(await drain(outbox))).toEqual(['a', 'c'])
}

describe('transactions', () => {
  test("a handler's messages commit with its id, under the Inbox's own namespace", async () => {
    const { pool, open, rows } = await ledgerAt(server.url)
    const [inbox, outbox] = [await open(), await outboxOn(pool)]
    const pay = (then) =>
      inbox.receive('a', async ({ transaction }) => {
        await write(transaction, 'paid')
        await outbox.add({ id: 'a', body: 1 }, { transaction })
        then()
      })
    await expect(pay(refuse)).rejects.toThrow('refused')
    expect(await outbox.stats()).toMatchObject({ pending: 0 })
    expect([await pay(() => {}), await pay(refuse)]).toEqual(['handled', 'duplicate'])
    expect([await rows(), idsOf(await drain(outbox))]).toEqual([['paid'], ['a']])
  })

  test('refuses a pool, an idle client, and a transaction that is over', async () => {
    const { pool, open } = await ledgerAt(server.url)
    const outbox = await outboxOn(pool)
    const add = (transaction) => outbox.add({ body: 1 }, { transaction })
    const client = await pool.connect()
    for (const idle of [pool, client, { query: (text) => pool.query(text) }]) {
      await expect(add(idle)).rejects.toMatchObject(named('TypeError', /one that has begun/))
    }
    client.release()
    const kept = []
    await (await open()).receive('a', ({ transaction }) => kept.push(transaction))
    await expect(add(kept[0])).rejects.toMatchObject(named('TransactionEndedError'))
    expect(() => add({ prepare() {} })).toThrow(/query method.*Kysely.*executeQuery/)
    expect(await outbox.stats()).toMatchObject({ pending: 0 })
  })

  test('adds an id once when two transactions add it together', async () => {
    const { pool } = await ledgerAt(server.url)
    const outbox = await outboxOn(pool)
    const add = (transaction) => outbox.add({ id: 'a', key: 'k', body: 1 }, { transaction })
    await Promise.all(range(5).map(() => transact(pool, add)))
    expect(await drain(outbox)).toHaveLength(1)
  })

  test('holds no connection during a send, and takes no transaction id while idle', async () => {
    const { pool } = await ledgerAt(server.url, { max: 1 })
    const outbox = await outboxOn(pool)
    await outbox.add({ key: 'k', body: 1 })
    const open = "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in transaction%'"
    const counts = []
    outbox.deliver(async () => counts.push(...(await column(pool, open))))
    await until(async () => expect(await outbox.stats()).toMatchObject({ pending: 0 }))
    expect(counts).toEqual(['0'])
    const nextXid = () => column(pool, 'SELECT txid_snapshot_xmax(txid_current_snapshot())')
    const before = await nextXid()
    let polls = 0
    pool.on('release', () => polls++)
    await until(() => expect(polls).toBeGreaterThan(5))
    expect(await nextXid()).toEqual(before)
  })
})

test('a sender that reads no reply holds up no other', async () => {
  const { pool } = await ledgerAt(server.url)
  const outbox = await outboxOn(pool)
  await outbox.add(range(16).map(() => ({ body: new Uint8Array(2 ** 20) })))
  const slowPool = ownPool({ max: 1 })
  const slow = await outboxOn(slowPool, { timeoutMs: 60_000 })
  const sockets = []
  slowPool.once('acquire', (client) => sockets.push(client.connection.stream.pause()))
  onTestFinished(() => void sockets[0].resume())
  slow.deliver(() => {})
  const writing = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite'"
  await until(async () => expect(await column(pool, writing)).toEqual(['1']))
  await outbox.add(withIds(['other']))
  const sent = gate()
  outbox.deliver(({ id }) => sent.open(id))
  expect(await sent.opened).toBe('other')
})

test('a backlog behind a blocked key is never read, on plans made for empty tables too', async () => {
  const { pool } = await ledgerAt(server.url, { max: 1 })
  const outbox = await outboxOn(pool)
  const store = await postgresStore(pool, { namespace: 'app' }).openOutbox()
  await pool.query('VACUUM ANALYZE')
  await expectWorking(outbox)
  await outbox.add({ key: 'stuck', body: null, delayMs: HOUR_MS })
  for (const _ of range(5)) await outbox.add(range(10_000).map((body) => ({ key: 'stuck', body })))
  await outbox.add([...withIds(['x', 'y', 'z'], { key: 'free' }), ...withIds(['keyless'])])
  async function blocksRead() {
    await pool.query('SELECT pg_stat_force_next_flush()')
    const sum = 'sum(heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit)'
    return Number(await column(pool, `SELECT ${sum} FROM pg_statio_user_tables`))
  }
  const before = await blocksRead()
  const request = { sender: randomUUID(), leaseMs: HOUR_MS, failed: [], keep: [], limit: 10 }
  const first = await store.exchange({ ...request, done: [] })
  await store.remove(['y'])
  const second = await store.exchange({ ...request, done: first.taken.map(({ seq }) => seq) })
  expect([idsOf(first.taken), idsOf(second.taken)]).toEqual([['x', 'keyless'], ['z']])
  // The messages alone fill over 700.
  expect((await blocksRead()) - before).toBeLessThan(250)
})

describe('the tables', () => {
  test('are made once by Outboxes that open together, in the schema given', async () => {
    const { pool } = await ledgerAt(server.url)
    const schema = `it's "odd" $softstate$ ?`
    const [outbox] = await Promise.all(range(4).map(() => outboxOn(pool, { schema })))
    await pool.query(postgresMigration({ schema }))
    await expectWorking(outbox)
    expect(await column(pool, "SELECT to_regclass('softstate_outbox')")).toEqual([null])
  })

  test('are asked for with migrate: false, and made by the exported migration', async () => {
    const { pool } = await ledgerAt(server.url)
    await expect(outboxOn(pool, { migrate: false })).rejects.toMatchObject(
      named('StoreVersionError', /softstate_outbox_format is missing.*postgresMigration/),
    )
    await pool.query(postgresMigration())
    await expectWorking(await outboxOn(pool, { migrate: false }))
  })

  test('of a later version are refused', async () => {
    const { pool } = await ledgerAt(server.url)
    await pool.query(`${postgresMigration()} UPDATE softstate_outbox_format SET version = 2`)
    await expect(outboxOn(pool)).rejects.toMatchObject(named('StoreVersionError', /upgrade/))
  })

  test('lose no message when all but the messages are dropped', async () => {
    const { pool } = await ledgerAt(server.url)
    await (await outboxOn(pool)).add(withIds(['a', 'b'], { key: 'k' }))
    const others = ['format', 'namespaces', 'arrivals', 'leases']
    await pool.query(`DROP TABLE ${others.map((name) => `softstate_outbox_${name}`)}`)
    expect(idsOf(await drain(await outboxOn(pool)))).toEqual(['a', 'b'])
  })

  test("work with the user's own parsers of types", async () => {
    const types = { getTypeParser: (oid) => (text) => (oid === 25 ? text : { oid }) }
    const { pool } = await ledgerAt(server.url, { types })
    await expectWorking(await outboxOn(pool))
  })

  test('with the dead letters of the fixture open whole', async () => {
    const { pool } = await ledgerAt(server.url)
    await pool.query(fixtureSql('postgres-outbox-v1'))
    await pool.query(fixtureSql('dead-letters-v1', 'postgres.sql'))
    await expectDeadLetters(await outboxOn(pool, { namespace: 'dead', migrate: false }))
  })

  test('of the fixture open whole', async () => {
    const { pool } = await ledgerAt(server.url)
    await pool.query(fixtureSql('postgres-outbox-v1'))
    const outbox = await outboxOn(pool, { namespace: 'orders.eu', migrate: false })
    expect(await outbox.list({ state: 'dead' })).toEqual([
      { id: 'dead', key: 'k', to: 't', body: { n: 1 }, attempts: 1, lastError: 'gone' },
    ])
    await outbox.add(withIds(['new'], { key: 'k' }))
    expect([await outbox.retry('dead'), await outbox.sendNow('later')]).toEqual([true, 1])
    const sent = await drain(outbox)
    expect(idsOf(sent.filter(({ key }) => key === 'k'))).toEqual(['dead', 'behind', 'new'])
    expect(sent.filter(({ key }) => key !== 'k').sort((a, b) => (a.id < b.id ? -1 : 1))).toEqual([
      { id: 'a\0é', key: '\ud800', body: Uint8Array.of(0, 255), attempts: 0 },
      { id: 'delayed', to: 'later', body: '\0\udfff', attempts: 0 },
      { id: 'held', key: 'h', body: null, attempts: 0 },
    ])
  })
})

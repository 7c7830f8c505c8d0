// Calls that could wait for ever, or starve others, on a real PostgreSQL.

import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { setTimeout } from 'node:timers/promises'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { type PostgresServer, startPostgres } from './support/postgres.js'
import { ledgerAt, poolFor, write } from './support/postgres-ledger.js'
import { named, nothing, refuse } from './support/sql.js'
import { suspendedLimit } from './support/time-limits.js'

let server: PostgresServer
beforeAll(async () => {
  server = await startPostgres('fsync=off')
})
afterAll(() => server?.stop())

const idsUpTo = (count) => Array.from({ length: count }, (_, at) => `m${at}`)

/** Ten handlers take a connection each, and then each calls the Inbox. */
async function nestOnPool(max, nested) {
  const { open, rows } = await ledgerAt(await server.createDatabase(), { max })
  const inbox = await open()
  const allStarted = Promise.withResolvers()
  let started = 0
  const calls = idsUpTo(10).map((id) =>
    inbox.once(id, async ({ transaction }) => {
      await write(transaction, id)
      if (++started === 10) allStarted.resolve()
      await allStarted.promise
      return nested(inbox, id)
    }),
  )
  const ends = await Promise.allSettled(calls)
  const errors = ends.flatMap(({ reason }) => reason ?? [])
  expect(await rows()).toHaveLength(10 - errors.length)
  expect(await inbox.receive('later', nothing)).toBe('handled')
  return errors
}

// One test, so that the waits overlap.
test('nested calls settle within a minute, and name the cause', { timeout: 60_000 }, async () => {
  const [has, other, same, withRoom] = await Promise.all([
    nestOnPool(10, (inbox) => inbox.has('other')),
    nestOnPool(10, (inbox, id) => inbox.once(`inner ${id}`, () => 1)),
    nestOnPool(10, (inbox, id) => inbox.once(id, refuse)),
    nestOnPool(11, (inbox, id) => inbox.once(id, refuse)),
  ])
  expect(same).toHaveLength(10)
  for (const { message } of [...has, ...other, ...same])
    expect(message).toMatch(/handler that calls/i)
  expect(withRoom).toMatchObject(Array(10).fill(named('IdBusyError', /its own id/)))
})

/** A pool on a link that can start to drop every packet, and then be cut. */
async function lossyLink() {
  let isDropping = false
  const sockets = []
  const relay = createServer((client) => {
    const upstream = connect(server.port, '127.0.0.1')
    sockets.push(client, upstream)
    client.on('error', nothing).on('data', (bytes) => isDropping || upstream.write(bytes))
    upstream.on('error', nothing).on('data', (bytes) => isDropping || client.write(bytes))
  }).listen(0, '127.0.0.1')
  await once(relay, 'listening')
  const cut = () => {
    for (const socket of sockets) socket.destroy()
  }
  const on = poolFor(server.url.replace(`:${server.port}/`, `:${relay.address().port}/`))
  onTestFinished(() => {
    cut()
    relay.close()
    return on.end()
  })
  const drop = () => {
    isDropping = true
  }
  return { on, drop, cut }
}

test('a handler whose packets are dropped is given up, and close ends', async () => {
  const { on, drop, cut } = await lossyLink()
  const { open, rows } = await ledgerAt(server.url)
  const limit = suspendedLimit(300)
  const inbox = await open({ on, handlerTimeoutMs: limit.ms, timeoutMs: 2000 })
  const call = inbox.receive('a', async ({ transaction }) => {
    await write(transaction, 'undone')
    drop()
    limit.enforce()
    await write(transaction, 'dropped')
  })
  await expect(call).rejects.toMatchObject(named('TimeoutError', /handlerTimeoutMs/))
  await inbox.close()
  cut()
  expect(await (await open()).receive('a', nothing, { waitMs: 10_000 })).toBe('handled')
  expect(await rows()).toEqual([])
})

test('close ends although a receiveWithin’s packets are dropped, and nothing of it is applied', async () => {
  const { on, drop, cut } = await lossyLink()
  const { open, rows } = await ledgerAt(server.url)
  const inbox = await open({ handlerTimeoutMs: 300 })
  const client = (await on.connect()).on('error', nothing)
  await client.query('BEGIN')
  const hanging = Promise.withResolvers()
  const call = inbox.receiveWithin(client, 'a', async () => {
    await write(client, 'undone')
    drop()
    hanging.resolve()
    await write(client, 'dropped')
  })
  await hanging.promise
  await inbox.close()
  cut()
  await expect(call).rejects.toThrow(/terminated|ECONNRESET/)
  client.release(true)
  expect(await (await open()).receive('a', nothing, { waitMs: 10_000 })).toBe('handled')
  expect(await rows()).toEqual([])
})

test('repeats of a slow once leave the pool to other calls', async () => {
  const { open } = await ledgerAt(server.url, { max: 2 })
  const inbox = await open()
  const result = Promise.withResolvers()
  const handler = vi.fn(() => result.promise)
  const copies = idsUpTo(64).map(() => inbox.once('slow', handler))
  for (const id of idsUpTo(200)) expect(await inbox.receive(id, nothing)).toBe('handled')
  result.resolve('paid')
  expect(await Promise.all(copies)).toEqual(Array(64).fill('paid'))
  expect(handler).toHaveBeenCalledOnce()
})

test('calls that overload sheds leave neither an id nor a row', async () => {
  const { open, rows } = await ledgerAt(server.url, { max: 2 })
  const inbox = await open()
  const ids = idsUpTo(100)
  const slowly = (id) => (context) => write(context.transaction, id).then(() => setTimeout(100))
  // From when the first call has ended.
  const limit = suspendedLimit(1000)
  const call = (id) => inbox.receive(id, slowly(id), { timeoutMs: limit.ms }).finally(limit.enforce)
  const ends = await Promise.all(ids.map((id) => call(id).catch(({ name }) => name)))
  expect(new Set(ends)).toEqual(new Set(['handled', 'TimeoutError']))
  const handled = ids.filter((_, at) => ends[at] === 'handled')
  expect((await rows()).sort()).toEqual(handled.sort())
  expect(await inbox.receiveBatch(ids, nothing, { waitMs: 10_000 })).toEqual(
    ends.map((end) => (end === 'handled' ? 'duplicate' : 'handled')),
  )
})

test('once keeps a query’s result, and undoes a handler whose result JSON would empty', async () => {
  const { open, rows } = await ledgerAt(server.url)
  const inbox = await open()
  const text = "SELECT 1 AS one, interval '0' AS none, to_timestamp(0) AS at"
  expect(await inbox.once('a', ({ transaction }) => transaction.query(text))).toMatchObject({
    rowCount: 1,
    rows: [{ one: 1, at: '1970-01-01T00:00:00.000Z' }],
  })
  const several = await inbox.once('b', ({ transaction }) =>
    transaction.query({ text: 'SELECT 1; SELECT 2', rowMode: 'array' }),
  )
  expect(several).toMatchObject([{ rows: [[1]] }, { rows: [[2]] }])
  const emptied = ({ transaction }) => write(transaction, 'undone').then(() => [new Map()])
  await expect(inbox.once('c', emptied)).rejects.toMatchObject(
    named('ResultNotKeptError', /result\[0\] is an instance of Map/),
  )
  expect([await rows(), await inbox.has('c')]).toEqual([[], false])
})

import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { type PostgresServer, startPostgres } from './support/postgres.js'
import { hold, ledgerAt, poolFor, write } from './support/postgres-ledger.js'
import { named, nothing, numbered, refuse } from './support/sql.js'
import { suspendedLimit } from './support/time-limits.js'

let server: PostgresServer
beforeAll(async () => {
  server = await startPostgres('fsync=off')
})
afterAll(() => server?.stop())

const writeA = ({ transaction }) => write(transaction, 'a')

/** Relays to the server, and cuts the connection at the first commit of a message. */
async function poolThatLoses(what, options = {}) {
  let hasWritten = false
  let isArmed = true
  const relay = createServer((client) => {
    const upstream = connect(server.port, '127.0.0.1')
    for (const socket of [client, upstream]) {
      socket.on('error', nothing).on('close', () => [client.destroy(), upstream.destroy()])
    }
    upstream.pipe(client)
    client.on('data', (bytes) => {
      hasWritten ||= bytes.includes('INSERT INTO ledger')
      if (isArmed && hasWritten && bytes.includes('COMMIT')) {
        isArmed = false
        if (what === 'request') return client.destroy()
        upstream
          .unpipe(client)
          .once('data', () => client.destroy())
          .resume()
      }
      upstream.write(bytes)
    })
  }).listen(0, '127.0.0.1')
  await once(relay, 'listening')
  const pool = poolFor(server.url.replace(`:${server.port}/`, `:${relay.address().port}/`), options)
  onTestFinished(() => pool.end().then(() => void relay.close()))
  return pool
}

test.each([
  ['request', 'handled'],
  ['reply', 'duplicate'],
])('a commit whose %s is lost rejects, and the redelivery is %s', async (what, outcome) => {
  const { open, rows } = await ledgerAt(server.url)
  const inbox = await open({ on: await poolThatLoses(what) })
  await expect(inbox.receive('a', writeA)).rejects.toMatchObject(
    named('StoreFailedError', /did not confirm/),
  )
  expect(await inbox.receive('a', writeA, { waitMs: 20_000 })).toBe(outcome)
  expect(await rows()).toEqual(['a'])
})

test('a lost commit does not fail the call whose claim went with it', async () => {
  const { open, rows } = await ledgerAt(server.url)
  const inbox = await open({ on: await poolThatLoses('reply', { max: 1 }) })
  const [first, second] = await Promise.allSettled(
    ['a', 'b'].map((id) => inbox.receive(id, ({ transaction }) => write(transaction, id))),
  )
  expect(first.reason).toMatchObject(named('StoreFailedError', /did not confirm/))
  expect([second.value, await rows()]).toEqual(['handled', ['a', 'b']])
})

test.each([
  ['during', (transaction) => transaction.query('SELECT pg_terminate_backend(pg_backend_pid())')],
  [
    'before',
    async (transaction, pool) => {
      await pool.query('SELECT pg_terminate_backend($1, 20000)', [transaction.processID])
      await transaction.query('SELECT 1')
    },
  ],
])('a connection that is lost %s a handler’s query is the store’s failure', async (_, lose) => {
  const { open, pool } = await ledgerAt(server.url)
  const inbox = await open()
  const seen = {}
  const handler = ({ transaction, signal }) =>
    lose(transaction, pool).catch((error) => {
      Object.assign(seen, { error, signal })
      throw error
    })
  const failure = await inbox.receive('a', handler).catch((error) => error)
  expect(failure).toMatchObject(named('StoreFailedError', /was lost/))
  expect([failure.cause === seen.error, seen.signal.aborted]).toEqual([true, true])
  expect(await inbox.receive('a', writeA, { waitMs: 20_000 })).toBe('handled')
})

test('a handler whose server falls silent is given up, and close() returns', async () => {
  const { open, rows } = await ledgerAt(server.url)
  const limit = suspendedLimit(500)
  const inbox = await open({ handlerTimeoutMs: 300, timeoutMs: limit.ms })
  onTestFinished(() => server.signal('SIGCONT'))
  const call = inbox.receive('a', ({ transaction }) => {
    server.signal('SIGSTOP')
    limit.enforce()
    return write(transaction, 'a')
  })
  await expect(call).rejects.toMatchObject(named('TimeoutError'))
  await inbox.close()
  server.signal('SIGCONT')
  expect(await rows()).toEqual([])
})

test('with pg’s pipeline mode, the id is free at the deadline', async () => {
  const inbox = await (await ledgerAt(server.url, { pipeline: true })).open()
  const sleep = ({ transaction }) => transaction.query('SELECT pg_sleep(600)')
  await expect(inbox.receive('a', sleep, { timeoutMs: 300 })).rejects.toMatchObject(
    named('TimeoutError'),
  )
  expect(await inbox.receive('a', writeA, { waitMs: 20_000 })).toBe('handled')
})

test('a killed server fires the signal, fails calls at once, and keeps what was handled', async () => {
  const { open, rows } = await ledgerAt(server.url)
  const inbox = await open({ timeoutMs: 600_000 })
  await inbox.receive('a', writeA)
  const { context, outcome, end } = await hold(inbox, ['b'])
  await write(context.transaction, 'undone')
  await Promise.all([once(context.signal, 'abort'), server.kill()])
  end()
  await expect(outcome).rejects.toMatchObject(named('StoreFailedError'))
  await expect(inbox.receive('a', refuse)).rejects.toMatchObject(named('StoreFailedError'))
  await server.restart()
  expect(await inbox.receiveBatch(['a', 'b'], nothing)).toEqual(['duplicate', 'handled'])
  expect(await rows()).toEqual(['a'])
})

test('a server that hangs fails calls after timeoutMs, connected or not', async () => {
  const limit = suspendedLimit(1500)
  const inbox = await (await ledgerAt(server.url)).open({ timeoutMs: limit.ms })
  server.signal('SIGSTOP')
  const calls = await limit.during(
    Promise.allSettled(numbered(15).map((id) => inbox.receive(id, refuse))),
  )
  server.signal('SIGCONT')
  expect(calls.map(({ reason }) => reason.name)).toEqual(Array(15).fill('StoreFailedError'))
  expect(await inbox.receive('m0', nothing, { waitMs: 20_000 })).toBe('handled')
})

test('queueing for the pool behind a slow handler is no failure', async () => {
  const limit = suspendedLimit(1000)
  const inbox = await (await ledgerAt(server.url, { max: 1 })).open({ timeoutMs: limit.ms })
  const slow = inbox.receive('a', ({ transaction }) =>
    limit.during(transaction.query('SELECT pg_sleep(2.2)')),
  )
  expect(await Promise.all([slow, inbox.receive('b', nothing)])).toEqual(['handled', 'handled'])
})

test('the id of a consumer that is killed in a long query is free again', async () => {
  const { pool, open, rows } = await ledgerAt(server.url)
  const inbox = await open()
  const program = `
    import pg from 'pg'
    import { Inbox } from '../dist/index.js'
    import { postgresStore } from '../dist/stores/postgres.js'
    const pool = new pg.Pool({ connectionString: '${server.url}' })
    const inbox = await Inbox.open({ store: postgresStore(pool, { namespace: 'app' }) })
    await inbox.receive('a', ({ transaction }) =>
      transaction.query("INSERT INTO ledger VALUES ('undone'); SELECT pg_sleep(600)"))`
  const child = spawn(process.execPath, ['--input-type=module', '--eval', program], {
    cwd: import.meta.dirname,
    stdio: 'inherit',
  })
  onTestFinished(() => void child.kill('SIGKILL'))
  const sleepers = () => pool.query("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
  await expect.poll(sleepers, { timeout: 60_000 }).toMatchObject({ rowCount: 1 })
  expect(await inbox.receive('a', refuse)).toBe('busy')
  child.kill('SIGKILL')
  expect(await inbox.receive('a', writeA, { waitMs: 20_000 })).toBe('handled')
  expect(await rows()).toEqual(['a'])
})

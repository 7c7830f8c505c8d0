import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { idempotent } from '../src/stores/http.js'
import { startPgBouncer, startPostgres } from './support/postgres.js'
import { column, ledgerAt, poolFor, write } from './support/postgres-ledger.js'
import { named, nothing } from './support/sql.js'

let server: Awaited<ReturnType<typeof startPostgres>>
let bouncer: Awaited<ReturnType<typeof startPgBouncer>>
beforeAll(async () => {
  server = await startPostgres('fsync=off')
  bouncer = await startPgBouncer(server)
})
afterAll(async () => {
  await bouncer?.stop()
  await server?.stop()
})

const SHOW = 'SHOW idle_in_transaction_session_timeout'
const limitIn = async (client) => (await column(client, SHOW))[0]

/** After `vanish`, the server gets no byte from this pool, and does not learn of a closed socket. */
async function poolThatVanishes(url) {
  const relayed = new URL(url)
  const port = Number(relayed.port)
  const pairs = []
  const relay = createServer((client) => {
    const upstream = connect(port, '127.0.0.1').on('error', nothing)
    client.on('error', nothing).pipe(upstream).pipe(client)
    pairs.push([client, upstream])
  }).listen(0, '127.0.0.1')
  await once(relay, 'listening')
  relayed.port = relay.address().port
  const pool = poolFor(relayed.href)
  onTestFinished(async () => {
    for (const socket of pairs.flat()) socket.destroy()
    relay.close()
    await pool.end()
  })
  return { pool, vanish: () => pairs.map(([client]) => client.unpipe()) }
}

test.each([
  ['PostgreSQL', () => server.url],
  ['PgBouncer', () => bouncer.through(server.url)],
])('%s frees the id of a consumer that vanished, soon after its deadline', async (_, url) => {
  const { open, rows } = await ledgerAt(url())
  const { pool, vanish } = await poolThatVanishes(url())
  const [gone, other] = [await open({ on: pool, handlerTimeoutMs: 1000 }), await open()]
  const call = gone.receive('a', async ({ transaction }) => {
    await write(transaction, 'first')
    vanish()
    await write(transaction, 'unheard')
  })
  await expect(call).rejects.toMatchObject(named('TimeoutError'))
  const again = ({ transaction }) => write(transaction, 'second')
  expect(await other.receive('a', again, { waitMs: 15_000 })).toBe('handled')
  expect(await rows()).toEqual(['second'])
})

test('each call’s limit follows its own deadline, and ends with its transaction', async () => {
  const { open, pool } = await ledgerAt(server.url, { max: 1 })
  const inbox = await open()
  const limits = []
  const note = async ({ transaction }) => void limits.push(await limitIn(transaction))
  const deadlines = [undefined, 20_000.5, Infinity, 2 ** 31 - 1]
  await Promise.all(deadlines.map((timeoutMs, at) => inbox.receive(`${at}`, note, { timeoutMs })))
  await inbox.receiveBatch(['a', 'b'], (_ids, _indexes, context) => note(context))
  async function transact(work) {
    const client = await pool.connect()
    await client.query('BEGIN')
    await work(client, (sql) => client.query(sql))
    await client.query('COMMIT').finally(() => client.release())
  }
  const respond = (_, context) => note(context).then(() => new Response())
  for (const options of [{}, { transact }]) {
    await idempotent(inbox, respond, { scope: () => 1, ...options })(new Request('http://a.test'))
  }
  expect(limits).toEqual(['302s', '22001ms', '0', '0', '302s', '62s', '62s'])
  expect(await limitIn(pool)).toBe('0')
})

test.each([
  ['9500ms', '9500ms'],
  ['1min', '1min'],
  ['1h', '302s'],
  ['2d', '302s'],
])('under a session’s limit of %s, a handler has %s', async (given, limit) => {
  const options = `-c idle_in_transaction_session_timeout=${given}`
  const inbox = await (await ledgerAt(server.url, { options })).open()
  expect(await inbox.once('a', ({ transaction }) => limitIn(transaction))).toBe(limit)
})

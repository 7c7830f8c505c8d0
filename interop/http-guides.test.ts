// The guides' samples, run as they are printed.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import { expect, onTestFinished, test, vi } from 'vitest'
import { listen, post, usePostgres } from './support/http-servers.js'
import { ROOT } from './support/project.js'

const openDatabase = usePostgres()
const SOURCES = {
  softstate: 'index.js',
  'softstate/http': 'http/index.js',
  'softstate/postgres': 'stores/postgres/index.js',
}

/** Imports the block of `page` that has `text`, with what it declares as globals. */
function importSample(page, text, declared = {}, suffix = '') {
  const block = readFileSync(join(ROOT, 'docs/messages', page), 'utf8')
    .split(/^```.*$/m)
    .find((part, at) => at % 2 === 1 && part.includes(text))
  const code = block.replace(
    /'(softstate[/\w]*)'/g,
    (_, name) => `'../../packages/core/src/${SOURCES[name]}'`,
  )
  const folder = mkdtempSync(join(ROOT, 'interop', 'docs-examples-'))
  onTestFinished(() => {
    rmSync(folder, { recursive: true })
    vi.unstubAllGlobals()
    vi.unstubAllEnvs()
  })
  for (const [name, value] of Object.entries(declared)) vi.stubGlobal(name, value)
  writeFileSync(join(folder, 'sample.ts'), code + suffix)
  return import(join(folder, 'sample.ts'))
}

test('under Kysely, a connection that is lost in the handler gives 503', async () => {
  const { pool, postgres } = await openDatabase()
  await pool.query('CREATE TABLE orders (item text)')
  const { hostname, port, username, pathname } = new URL(postgres.url)
  const env = { PGHOST: hostname, PGPORT: port, PGUSER: username, PGDATABASE: pathname.slice(1) }
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value)
  const logged = vi.spyOn(console, 'error').mockImplementation(() => {})
  onTestFinished(() => logged.mockRestore())
  const declared = { userOf: () => 'alice' }
  const sample = await importSample('http.md', 'Kysely', declared, 'export { pool }')
  onTestFinished(() => sample.pool.end())
  const headers = { 'idempotency-key': 'k' }
  const order = () =>
    sample.order(new Request('http://127.0.0.1/', { method: 'POST', headers, body: 'tea' }))

  // The server ends the connection after the handler's insert, while no query runs.
  sample.pool.once('acquire', (client) => {
    const query = client.query.bind(client)
    client.query = async (sql, ...rest) => {
      const result = await query(sql, ...rest)
      if (!`${sql}`.startsWith('insert into "orders"')) return result
      await pool.query('SELECT pg_terminate_backend($1)', [client.processID])
      await vi.waitUntil(() => logged.mock.calls.length > 0, { timeout: 30_000 })
      return result
    }
  })
  expect((await order()).status).toBe(503)
  expect((await order()).status).toBe(204)
  expect((await pool.query('TABLE orders')).rows).toEqual([{ item: 'tea' }])
})

test('a handler that goes back to a savepoint commits', async () => {
  const { pool, inbox } = await openDatabase()
  await pool.query('CREATE TABLE bookings (seat text UNIQUE)')
  const { tryToBook } = await importSample('postgres.md', 'SAVEPOINT')
  const booked = await inbox.once('a', async ({ transaction }) => [
    await tryToBook(transaction, '1A'),
    await tryToBook(transaction, '1A'),
  ])
  expect(booked).toEqual([true, false])
  expect((await pool.query('TABLE bookings')).rows).toEqual([{ seat: '1A' }])
})

test('on Hono, earlier middleware may read the body, and sets each answer’s headers', async () => {
  const { pool, inbox } = await openDatabase()
  await pool.query('CREATE TABLE charges (id serial, amount integer)')
  const sample = await importSample('frameworks.md', 'Hono', { inbox })
  let requests = 0
  const app = new Hono().use(async (c, next) => {
    c.set('userId', 'alice')
    c.header('request-id', `${++requests}`)
    if (c.req.query('validate')) await c.req.json()
    await next()
  })
  const { fetch } = app.route('/', sample.app)
  const url = await listen(serve({ fetch, hostname: '127.0.0.1', port: 0 }))
  for (const [at, key] of ['', 'yes'].entries()) {
    for (const isReplay of [false, true]) {
      const request = { key: `k${key}`, body: '{"amount":5}' }
      const answer = await post(`${url}/charges?validate=${key}`, request)
      expect(answer).toMatchObject({ status: 201, text: `{"id":${at + 1}}`, isReplay })
      expect(answer.headers.get('request-id')).toBe(`${requests}`)
    }
  }
})

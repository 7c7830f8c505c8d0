import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { Webhook } from 'standardwebhooks'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { ask, bundleExample, SERVICE, startOrders } from './support/ledger.js'
import { type PostgresServer, startPostgres } from './support/postgres.js'

const newSecret = () => `whsec_${randomBytes(24).toString('base64')}`
const SECRET = newSecret()
const WAIT = { timeout: 60_000 }

let postgres: PostgresServer
let sender: Awaited<ReturnType<typeof bundleExample>>
let receiver: typeof sender
beforeAll(async () => {
  postgres = await startPostgres('fsync=off')
  sender = await bundleExample('webhook-sender')
  receiver = await bundleExample('webhook-receiver')
})
afterAll(() => Promise.all([postgres.stop(), sender.remove(), receiver.remove()]))

async function startReceiver(database) {
  const env = { ...SERVICE.env, WEBHOOK_SECRET: SECRET }
  const service = new Cli([database, '0'], { ...SERVICE, env, script: receiver.script })
  onTestFinished(() => service.stop('SIGKILL'))
  return { service, url: (await service.waitForStdout('Listening')).split(' ').at(-1) }
}

async function startSender(urls, invoices) {
  const database = await postgres.createDatabase()
  await ask(database, 'CREATE TABLE endpoints (url text PRIMARY KEY, secret text NOT NULL)')
  await ask(
    database,
    `INSERT INTO endpoints VALUES ${urls.map((url) => `('${url}', '${SECRET}')`)}`,
  )
  const service = startOrders(sender.script, [database], invoices)
  onTestFinished(() => service.stop('SIGKILL'))
  return service
}

async function listen(listener) {
  const server = createServer(listener).listen(0, '127.0.0.1')
  onTestFinished(() => void server.close().closeAllConnections())
  await once(server, 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

const paid = async (database) =>
  (await ask(database, 'SELECT invoice FROM payments ORDER BY number')).map((row) => row.invoice)

async function post(url, id, body, { secret = SECRET, at = new Date(), signed = body } = {}) {
  const headers = {
    'webhook-id': id,
    'webhook-timestamp': `${Math.floor(at.getTime() / 1000)}`,
    'webhook-signature': new Webhook(secret).sign(id, at, signed),
  }
  return (await fetch(url, { method: 'POST', headers, body })).status
}

test('the receiver applies a signed event once, after a kill too, and no other', async () => {
  const database = await postgres.createDatabase()
  const { service, url } = await startReceiver(database)
  const body = '{ "type":"invoice.paid",\r\n  "data": { "invoice": "caf\\u00e9" } }'

  expect(await post(url, 'a', body, { secret: newSecret() })).toBe(400)
  expect(await post(url, 'a', body, { signed: JSON.stringify(JSON.parse(body)) })).toBe(400)
  expect(await post(url, 'a', body, { at: new Date(Date.now() - 600_000) })).toBe(400)
  expect((await fetch(url, { method: 'POST', body })).status).toBe(400)
  expect(await post(url, 'other', '{"type":"invoice.sent"}')).toBe(204)
  expect(await post(url, 'a', '{"type":"invoice.paid","data":{}}')).toBe(500)
  expect(await paid(database)).toEqual([])

  const statuses = await Promise.all(Array.from({ length: 20 }, () => post(url, 'a', body)))
  expect(statuses).toContain(204)
  expect(statuses.filter((status) => status !== 204 && status !== 409)).toEqual([])
  await service.stop('SIGKILL')
  const restarted = await startReceiver(database)
  expect(await post(restarted.url, 'a', body)).toBe(204)
  expect(await paid(database)).toEqual(['café'])
  expect((await restarted.service.stop('SIGTERM')).code).toBe(0)
})

test('the sender keeps each endpoint’s order, and dead endpoints delay no other', async () => {
  const database = await postgres.createDatabase()
  const { url } = await startReceiver(database)
  const flaky = []
  let timedOut = 0
  const others = await listen(async (request, response) => {
    const event = new Webhook(SECRET).verify(await text(request), request.headers)
    if (request.url === '/gone') response.writeHead(410).end()
    else if (request.url !== '/flaky') response.on('close', () => timedOut++)
    else {
      flaky.push({ id: request.headers['webhook-id'], invoice: event.data.invoice })
      response.writeHead(flaky.length === 3 ? 503 : 200).end()
    }
  })
  // More than the senders' default concurrency.
  const silent = Array.from({ length: 40 }, (_, number) => `${others}/silent/${number}`)
  const invoices = Array.from({ length: 10 }, (_, number) => `invoice-${number}`)
  const urls = [...silent, `${others}/gone`, `${others}/flaky`, url]
  const service = await startSender(urls, [...invoices, invoices[0]])

  await expect.poll(() => paid(database), WAIT).toEqual(invoices)
  await expect.poll(() => flaky.length, WAIT).toBe(11)
  expect(timedOut).toBe(0)
  expect(flaky.map(({ invoice }) => invoice)).toEqual(invoices.toSpliced(2, 0, invoices[2]))
  expect(flaky[3].id).toBe(flaky[2].id)

  await expect.poll(() => timedOut, WAIT).toBe(silent.length)
  expect(service.stderr.filter((line) => line.includes('is gone'))).toHaveLength(1)
  expect(await paid(database)).toEqual(invoices)
})

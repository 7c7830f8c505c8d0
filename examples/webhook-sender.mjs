// Sends a signed webhook for each paid invoice to every row of `endpoints`, in order for each.
// Usage: node webhook-sender.mjs <PostgreSQL URL>, with an invoice's id on each line of its input.
// It goes on sending until it is killed, which is safe at any moment.
import { createInterface } from 'node:readline'
import pg from 'pg'
import { Inbox, Outbox, PermanentError } from 'softstate'
import { postgresStore } from 'softstate/postgres'
import { Webhook } from 'standardwebhooks'

const pool = new pg.Pool({ connectionString: process.argv[2] })
pool.on('error', (error) => console.error(error.message))
await pool.query(`CREATE TABLE IF NOT EXISTS endpoints (url text PRIMARY KEY, secret text NOT NULL);
  CREATE TABLE IF NOT EXISTS paid_invoices (id text PRIMARY KEY)`)
const store = postgresStore(pool, { namespace: 'invoicing' })
const [inbox, outbox] = [await Inbox.open({ store }), await Outbox.open({ store })]

/** The payment and its webhooks commit together. */
function pay(invoice) {
  const body = { type: 'invoice.paid', timestamp: new Date(), data: { invoice } }
  return inbox.receive(invoice, async ({ transaction }) => {
    await transaction.query('INSERT INTO paid_invoices VALUES ($1)', [invoice])
    const { rows } = await transaction.query('SELECT url FROM endpoints')
    const messages = rows.map(({ url }) => ({ key: url, to: url, body }))
    await outbox.add(messages, { transaction })
  })
}

async function send({ id, to, body }, { signal }) {
  const { rows } = await pool.query('SELECT secret FROM endpoints WHERE url = $1', [to])
  // What was left for an endpoint that has been removed is dropped.
  if (rows.length === 0) return
  // Each try is signed anew, since receivers refuse an old timestamp. The id stays the same.
  const [payload, now] = [JSON.stringify(body), new Date()]
  const headers = {
    'content-type': 'application/json',
    'webhook-id': id,
    'webhook-timestamp': `${Math.floor(now.getTime() / 1000)}`,
    'webhook-signature': new Webhook(rows[0].secret).sign(id, now, payload),
  }
  const request = { method: 'POST', headers, body: payload, redirect: 'manual', signal }
  const response = await fetch(to, request)
  await response.body?.cancel()
  if (response.status === 410) throw new PermanentError('The endpoint is gone')
  if (!response.ok) throw new Error(`The endpoint answered ${response.status}`)
  console.log(body.data.invoice, 'sent to', to)
}

outbox.deliver(send, {
  // An endpoint has one send in flight at most, so with a place for each, none waits for another.
  concurrency: 1000,
  timeoutMs: 15_000,
  backoff: { firstMs: 1000, maxMs: 3_600_000 },
  onError: (error, message) => console.error(`${message?.to ?? 'The store'}: ${error.message}`),
})

for await (const line of createInterface(process.stdin)) {
  const invoice = line.trim()
  if (invoice !== '') console.log(invoice, await pay(invoice))
}

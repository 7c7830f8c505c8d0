// Receives signed webhooks, and applies each event once.
// Usage: WEBHOOK_SECRET=whsec_... node webhook-receiver.mjs <PostgreSQL URL> <port>
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import { bodyLimit } from 'hono/body-limit'
import pg from 'pg'
import { Inbox } from 'softstate'
import { postgresStore } from 'softstate/postgres'
import { Webhook } from 'standardwebhooks'

const [connectionString, port] = process.argv.slice(2)
const webhook = new Webhook(process.env.WEBHOOK_SECRET)
const pool = new pg.Pool({ connectionString }).on('error', (error) => console.error(error.message))
await pool.query('CREATE TABLE IF NOT EXISTS payments (number bigserial, invoice text NOT NULL)')
// An id is unique only for its sender, so each sender needs a namespace.
const inbox = await Inbox.open({ store: postgresStore(pool, { namespace: 'invoicing-webhooks' }) })

const app = new Hono().post('/webhooks', bodyLimit({ maxSize: 1 << 20 }), async (c) => {
  // The signature is of the bytes as they came: JSON that was parsed and written again may differ.
  const bytes = new Uint8Array(await c.req.arrayBuffer())
  let event
  try {
    event = webhook.verify(bytes, c.req.header())
  } catch (error) {
    return c.text(error.message, 400)
  }
  if (event?.type !== 'invoice.paid') return c.body(null, 204)

  // If this throws, Hono answers 500, and the sender tries again.
  const outcome = await inbox.receive(c.req.header('webhook-id'), ({ transaction }) =>
    transaction.query('INSERT INTO payments (invoice) VALUES ($1)', [event.data.invoice]),
  )
  // The copy that is being handled may yet fail, so a busy one is not acknowledged.
  return outcome === 'busy' ? c.body(null, 409, { 'Retry-After': '1' }) : c.body(null, 204)
})

const server = serve({ fetch: app.fetch, hostname: '127.0.0.1', port: Number(port) }, (address) =>
  console.log(`Listening on http://127.0.0.1:${address.port}/webhooks`),
)
process.once('SIGTERM', () => server.close(() => inbox.close().then(() => pool.end())))

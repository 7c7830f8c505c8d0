// The order service. It stores each order together with its message, and sends what was committed.
// Usage: node orders.mjs <broker's URL> <PostgreSQL URL>, with a line "id account amount" for each
// order on its input. Run as many copies as you like.
import { createInterface } from 'node:readline'
import pg from 'pg'
import { Inbox, Outbox } from 'softstate'
import { postgresStore } from 'softstate/postgres'
import { withBroker } from './broker.mjs'

const [url, connectionString] = process.argv.slice(2)
const pool = new pg.Pool({ connectionString })
// Without a listener, an idle connection that breaks would end the process.
pool.on('error', (error) => console.error(error.message))
// The lock lets several copies start at once.
await pool.query(`SELECT pg_advisory_xact_lock(1); CREATE TABLE IF NOT EXISTS orders (
  number bigserial, id text NOT NULL, account text NOT NULL, amount integer CHECK (amount > 0))`)
const store = postgresStore(pool, { namespace: 'orders' })
const [inbox, outbox] = [await Inbox.open({ store }), await Outbox.open({ store })]

/** An order that is placed twice counts once. One that the table refuses sends nothing. */
function place(id, account, amount) {
  return inbox.receive(id, async ({ transaction }) => {
    // An account's orders take turns, so that their numbers and their messages have one order.
    await transaction.query('SELECT pg_advisory_xact_lock(2, hashtext($1))', [account])
    await outbox.add({ key: account, body: { order: id, account, amount } }, { transaction })
    await transaction.query('INSERT INTO orders VALUES (DEFAULT, $1, $2, $3)', [
      id,
      account,
      amount,
    ])
  })
}

let isStopping = false
async function takeOrders() {
  for await (const line of createInterface(process.stdin)) {
    const [id, account, amount] = line.trim().split(/\s+/)
    if (isStopping) return
    if (id === '') continue
    const outcome = await place(id, account, Number(amount)).catch((error) => `${error}`)
    console.log(id, outcome === 'handled' ? 'placed' : `not placed: ${outcome}`)
  }
}

void takeOrders()
await withBroker(url, async (broker, _signal, ended) => {
  const send = async (message) => {
    await broker.publish(message)
    console.log(message.body.order, 'sent')
  }
  const sender = outbox.deliver(send, { onError: (error) => console.error(error.message) })
  await ended
  await sender.stop()
})
isStopping = true
process.stdin.destroy()
await inbox.close()
await outbox.close()
await pool.end()

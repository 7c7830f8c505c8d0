// Applies each payment of a RabbitMQ queue once. Run as many copies as you like.
// Usage: node rabbitmq.mjs amqp://127.0.0.1:5672 [PostgreSQL URL or SQLite file]
import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'amqplib'
import { openLedger, parsePayment } from './ledger.mjs'

const [url, database] = process.argv.slice(2)
const { inbox, apply, close } = await openLedger(database)

const stopping = new AbortController()
const stopped = new Promise((resolve) => stopping.signal.addEventListener('abort', resolve))
const connection = await connect(url)
connection.on('error', fail)
const channel = await connection.createChannel()
channel.on('error', fail)
channel.on('close', () => stopping.signal.aborted || fail(new Error('The channel closed')))

await channel.assertQueue('payments.refused', { durable: true })
await channel.assertQueue('payments', {
  durable: true,
  arguments: { 'x-queue-type': 'quorum' },
  deadLetterExchange: '',
  deadLetterRoutingKey: 'payments.refused',
})
// The Inbox holds nothing back, so this is what bounds the work in flight.
await channel.prefetch(8)

const inFlight = new Set()
const { consumerTag } = await channel.consume('payments', (message) => {
  if (message === null) return fail(new Error('The queue was deleted'))
  const work = handle(message).finally(() => inFlight.delete(work))
  inFlight.add(work)
})
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => stopping.abort())
console.log('ready')

await stopped
await channel.cancel(consumerTag)
await Promise.all(inFlight)
// Closing the channel sends the last acknowledgements, and puts the other messages back.
await channel.close()
await connection.close()
await close()

async function handle(message) {
  const payment = parsePayment(message.content)
  if (payment === undefined) {
    console.error('A message is no payment, and goes to payments.refused')
    return channel.reject(message, false)
  }
  const limits = { waitMs: 2000, timeoutMs: 8000, signal: stopping.signal }
  // Retried here: a requeued message comes back at once, and counts toward any delivery limit.
  while (!stopping.signal.aborted) {
    const outcome = await inbox
      .receive(payment.id, ({ transaction }) => apply(transaction, payment), limits)
      .catch((error) => `failed: ${error.message}`)
    console.log(payment.id, outcome)
    if (outcome === 'handled' || outcome === 'duplicate') return channel.ack(message)
    await sleep(1000)
  }
}

/** A message can be acknowledged only on its own channel. Ending is safe: have it restarted. */
function fail(error) {
  console.error(error.message)
  process.exit(1)
}

// Applies each payment of a NATS JetStream stream once. Run as many copies as you like.
// Usage: node nats.mjs nats://127.0.0.1:4222 [PostgreSQL URL or SQLite file]
import { AckPolicy, jetstream, jetstreamManager } from '@nats-io/jetstream'
import { connect, nanos } from '@nats-io/transport-node'
import { openLedger, parsePayment } from './ledger.mjs'

const [servers, database] = process.argv.slice(2)
const { inbox, apply, close } = await openLedger(database)

const connection = await connect({ servers, maxReconnectAttempts: -1 })
const manager = await jetstreamManager(connection)
await manager.streams.add({ name: 'payments', subjects: ['payments'] })
await manager.consumers.add('payments', {
  durable_name: 'ledger',
  ack_policy: AckPolicy.Explicit,
  // Longer than the deadline below. There is no `max_deliver`, past which a payment would be lost.
  ack_wait: nanos(10_000),
})
const consumer = await jetstream(connection).consumers.get('payments', 'ledger')
const messages = await consumer.consume({ max_messages: 8 })

const stopping = new AbortController()
stopping.signal.addEventListener('abort', () => messages.stop())
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => stopping.abort())
console.log('ready')

for await (const message of messages) {
  // What was fetched ahead goes back, for another consumer to take at once.
  if (stopping.signal.aborted) message.nak()
  else await handle(message)
}
// Sends the last acknowledgements. If they are lost, the next consumer finds duplicates.
await connection.drain().catch(() => connection.close())
await close()

async function handle(message) {
  const payment = parsePayment(message.string())
  if (payment === undefined) {
    console.error(`Message ${message.seq} is no payment`)
    return message.term()
  }
  const limits = { waitMs: 2000, timeoutMs: 8000, signal: stopping.signal }
  const outcome = await inbox
    .receive(payment.id, ({ transaction }) => apply(transaction, payment), limits)
    .catch((error) => `failed: ${error.message}`)
  console.log(payment.id, outcome)
  if (outcome === 'handled' || outcome === 'duplicate') message.ack()
  else message.nak(1000)
}

// Applies each payment of an MQTT topic once. Publish with QoS 1, and run one copy.
// Usage: node mqtt.mjs mqtt://127.0.0.1:1883 [PostgreSQL URL or SQLite file]
import { setTimeout as sleep } from 'node:timers/promises'
import mqtt from 'mqtt'
import { openLedger, parsePayment } from './ledger.mjs'

const [url, database] = process.argv.slice(2)
const { inbox, apply, close } = await openLedger(database)

const stopping = new AbortController()
const stopped = new Promise((resolve) => stopping.signal.addEventListener('abort', resolve))
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => stopping.abort())

// With a fixed id and a session that is not clean, the broker keeps messages while this is away.
const client = mqtt.connect(url, { clientId: 'ledger', clean: false, reconnectPeriod: 0 })
client.on('error', fail)
client.on('close', () => stopping.signal.aborted || fail(new Error('The connection closed')))

// Not the 'message' event, which does not hold the acknowledgement back. Here the client sends it
// when `done` is called without an error, and reads the next message only then.
let inFlight
client.handleMessage = (packet, done) => {
  inFlight = handle(packet.payload).then(() => done(), done)
}
await client.subscribeAsync('payments', { qos: 1 })
console.log('ready')

await stopped
await inFlight
await client.endAsync()
await close()

async function handle(body) {
  stopping.signal.throwIfAborted()
  const payment = parsePayment(body)
  // MQTT cannot refuse a message, so this one is acknowledged.
  if (payment === undefined) return console.error('A message is no payment, and is dropped')
  const limits = { waitMs: 2000, timeoutMs: 8000, signal: stopping.signal }
  // Retried here, since the broker sends a message again only on a new connection.
  for (;;) {
    const outcome = await inbox
      .receive(payment.id, ({ transaction }) => apply(transaction, payment), limits)
      .catch((error) => `failed: ${error.message}`)
    console.log(payment.id, outcome)
    if (outcome === 'handled' || outcome === 'duplicate') return
    await sleep(1000, undefined, { signal: stopping.signal })
  }
}

/** On a new connection, a late acknowledgement could name another message. Have this restarted. */
function fail(error) {
  console.error(error.message)
  process.exit(1)
}

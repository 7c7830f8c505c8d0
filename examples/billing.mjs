// The billing service. It charges each order once, and an account's orders in their order.
// Usage: node billing.mjs <broker's URL> [PostgreSQL URL or SQLite file]
import { PermanentError } from 'softstate'
import { withBroker } from './broker.mjs'
import { openLedger } from './ledger.mjs'

const [url, database] = process.argv.slice(2)
const { inbox, deadLetters, charge, close } = await openLedger(database)

const isName = (text) => typeof text === 'string' && /^\P{C}{1,200}$/u.test(text)

function bill({ body }, { transaction }) {
  if (!isName(body?.order) || !isName(body.account) || !Number.isSafeInteger(body.amount)) {
    throw new PermanentError('The body is no order')
  }
  console.log(body.order, 'billing')
  return charge(transaction, body)
}

// With no `maxAttempts`, any other failure is tried again until its cause is mended.
const onError = (error, { id }) => console.error(`Message ${id} failed: ${error.message}`)
await withBroker(
  url,
  (broker, signal) =>
    inbox.consume(broker.messages, bill, { groupSize: 32, deadLetters, onError, signal }),
  { consumer: 'billing' },
)
await close()

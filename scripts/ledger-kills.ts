// Usage: npm run build && npm ci --prefix interop
//        npx tsx scripts/ledger-kills.ts postgres|sqlite [kills of each service] [seed]
// Needs nats-server and PostgreSQL. The store is the billing service's.
import { WHOLE } from '../interop/support/ledger.js'
import { runLedgerKills } from '../interop/support/ledger-kills.js'

const [store, ...numbers] = process.argv.slice(2)
const [kills = 1000, seed = 1] = numbers.map(Number)
if (store !== 'postgres' && store !== 'sqlite') throw new Error('Name a store: postgres or sqlite')

// Through `exit`, so that the servers end too.
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => process.exit(1))

const result = await runLedgerKills({
  store,
  kills,
  serverKills: Math.ceil(kills / 50),
  seed,
  onKill: (count) => count % 25 === 0 && console.error(`${count} kills of each service`),
})
console.log(JSON.stringify({ store, ...result }))
if (Object.entries(result).some(([name, count]) => name in WHOLE && count > 0)) process.exitCode = 1

// Usage: npm run build && npm ci --prefix interop
//        npx tsx scripts/ledger-kills.ts postgres|sqlite [kills] [seed]
// Needs nats-server, and PostgreSQL for the first.
import { runLedgerKills } from '../interop/support/ledger-kills.js'

const [store, ...numbers] = process.argv.slice(2)
const [kills = 1000, seed = 1] = numbers.map(Number)
if (store !== 'postgres' && store !== 'sqlite') throw new Error('Name a store: postgres or sqlite')

// Through `exit`, so that the servers end too.
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => process.exit(1))

const result = await runLedgerKills({
  store,
  kills,
  databaseKills: Math.ceil(kills / 50),
  seed,
  onKill: (count) => count % 50 === 0 && console.error(`${count} kills`),
})
console.log(JSON.stringify({ store, ...result }))
if (result.appliedTwice + result.lost + result.wrongBalances > 0) process.exitCode = 1

// Usage: npm run build && npm ci --prefix interop
//        npx tsx scripts/route-kills.ts [kills]
// Needs PostgreSQL.
import { startPostgres } from '../interop/support/postgres.js'
import { runRouteKills } from '../interop/support/route-kills.js'

const [kills = 500] = process.argv.slice(2).map(Number)
if (!Number.isInteger(kills) || kills < 0) throw new Error('kills must be a whole number')

// Through `exit`, so that the servers end too.
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => process.exit(1))

const server = await startPostgres()
try {
  const onKill = (count: number) => count % 25 === 0 && console.error(`${count} kills`)
  const result = await runRouteKills(server.url, kills, onKill)
  console.log(JSON.stringify(result))
  if (Object.values(result.faults).some((count) => count > 0)) process.exitCode = 1
} finally {
  await server.stop()
}

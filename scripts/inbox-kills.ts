// Usage: npm run build && npx tsx scripts/inbox-kills.ts [kills for each expiry] [seed]
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { runKillLoop } from '../test/support/kill-loop.js'

const [kills = 120, seed = 1] = process.argv.slice(2).map(Number)

for (const expiry of ['first-seen', 'last-seen']) {
  const scratch = await mkdtemp(join(tmpdir(), 'softstate-kills-'))
  const result = await runKillLoop(scratch, { kills, seed, expiry })
  console.log(JSON.stringify({ expiry, kills, ...result }))
  if (result.handledAgain + result.lost > 0) throw new Error(`Failed: the store is in ${scratch}`)
  await rm(scratch, { recursive: true })
}

// Kills `get` and `mirror` at random moments, and checks their folders: npx tsx scripts/copy-kills.ts [kills] [seed]
import '../src/cli/polyfill.js'
import { runCopyKills } from '../test/support/copy-kills.js'

const [kills = 200, seed = 1] = process.argv.slice(2).map(Number)
const commands = ['get', 'get', 'mirror', 'mirror'] as const
const runs = commands.map(async (command, n) => {
  const tally = await runCopyKills(command, Math.ceil(kills / commands.length), seed + n)
  console.log(command, tally)
})
await Promise.all(runs)

import { parseArgs } from 'node:util'
import { runChurn } from './scenarios/churn.js'
import { runFaultSeed, runFaults } from './scenarios/faults.js'
import type { Finding } from './scenarios/finding.js'
import { runJitter } from './scenarios/jitter.js'
import { runJitterRestarts } from './scenarios/jitter-restarts.js'
import { runLiars, runRegionLoss, runWipe } from './scenarios/losses.js'
import { runSweep } from './scenarios/sweep.js'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seed: { type: 'string', default: '1' }, replay: { type: 'string' } },
})
const seed = Number(values.seed)
const publicSize = { seed, servers: 10_000, keys: 1_000_000, cycles: 3 }

const WORLDS: Record<string, () => Promise<Finding[]>> = {
  sweep: () => runSweep(publicSize),
  churn: () => runChurn(publicSize),
  wipe: () => runWipe(publicSize),
  'region-loss': () => runRegionLoss(publicSize),
  liars: () => runLiars(publicSize),
  'jitter-10k': () => runJitter({ seed, servers: 500, keys: 10_000 }),
  'jitter-100k': () => runJitter({ seed, servers: 500, keys: 100_000 }),
  'jitter-restarts': () => runJitterRestarts({ seed, servers: 500, keys: 10_000 }),
  faults: () => runFaults(seed, 1_000),
}

const names = positionals.length > 0 ? positionals : Object.keys(WORLDS)
const isSeed = (text = '0'): boolean => /^\d+$/.test(text)
if (!names.every((name) => name in WORLDS) || !isSeed(values.seed) || !isSeed(values.replay)) {
  const worlds = Object.keys(WORLDS).join(' | ')
  console.error(`usage: npm run sim -- [${worlds}]... [--seed N] [--replay FAULT_SEED]`)
  process.exit(2)
}

if (values.replay !== undefined) {
  console.log(await runFaultSeed(Number(values.replay), console.log))
} else {
  for (const name of names) {
    console.log(
      `\n## ${name} (simulated, seed ${seed})\n\n| Figure | Value | Goal |\n|---|--:|---|`,
    )
    for (const { what, value, goal = '', isMet } of await WORLDS[name]()) {
      console.log(`| ${what} | ${value.toLocaleString('en')} | ${goal}${isMet ? '' : ': MISSED'} |`)
      if (!isMet) process.exitCode = 1
    }
  }
}

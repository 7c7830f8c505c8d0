import { HOUR, MINUTE } from '../virtual-clock.js'
import { type Survey, World } from '../world.js'
import { atLeast, atMost, type Finding, noted } from './finding.js'
import { SWEEP_INTERVAL_MS, type SweepSize } from './sweep.js'

const REPLACED_EACH_CYCLE = 0.3
const RESTART_EVERY_MS = 2 * HOUR
const DOWN_MS = MINUTE

async function runWithChurn(
  { cycles, ...size }: SweepSize,
  hasRestarts: boolean,
): Promise<{ surveys: Survey[]; recordsSent: number; lookups: number }> {
  const world = new World(size)
  const { clock, node, swarm } = world
  const churn = (): void => {
    swarm.replaceOne()
    clock.setTimer(churn, SWEEP_INTERVAL_MS / (REPLACED_EACH_CYCLE * size.servers))
  }
  churn()
  node.start()
  await world.runFirstPass()

  const surveys: Survey[] = []
  const endMs = clock.elapsedMs + cycles * SWEEP_INTERVAL_MS
  for (let round = 0; clock.elapsedMs < endMs - 1; round++) {
    if (hasRestarts) await node.stop(round % 2 === 0 ? 'kill' : 'stop')
    await clock.run(DOWN_MS)
    if (hasRestarts) node.start()
    await clock.run(RESTART_EVERY_MS - DOWN_MS)
    if (hasRestarts) surveys.push(world.survey())
  }
  await node.stop('stop')
  return { surveys, ...world.counts }
}

/** Servers come and go, and the node restarts every two hours, killed every other time. */
export async function runChurn(size: SweepSize): Promise<Finding[]> {
  const { surveys, recordsSent, lookups } = await runWithChurn(size, true)
  const unbroken = await runWithChurn(size, false)
  const worst = (figure: (survey: Survey) => number): number => Math.min(...surveys.map(figure))
  return [
    noted('Lookups a pass', Math.round(lookups / (size.cycles + 1))),
    noted('Samples, each of every key', surveys.length),
    atLeast(
      'Worst sample: % findable',
      worst((s) => (100 * s.findable) / s.held),
      99.9,
    ),
    atLeast(
      'Worst sample: median holders among the 20 closest',
      worst((s) => s.medianHolders),
      12,
    ),
    atMost(
      '% more records than without restarts',
      100 * (recordsSent / unbroken.recordsSent - 1),
      10,
    ),
  ]
}

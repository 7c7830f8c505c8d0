import { jitterTiming } from '../../packages/core/src/index.js'
import type { WorldSettings } from '../environment.js'
import { HOUR, MINUTE, SECOND } from '../virtual-clock.js'
import { World } from '../world.js'
import { atMost, type Finding } from './finding.js'

const STEP_MS = 5 * SECOND
const STEPS_IN_WINDOW = (5 * MINUTE) / STEP_MS
const COLD_START_MS = HOUR
const SETTLED_AFTER_MS = 2 * HOUR
const DURATION_MS = 4 * HOUR

export type Size = Pick<WorldSettings, 'seed' | 'servers' | 'keys'>

/** Its servers limit each sender's rate. */
export function jitterWorld(size: Size): World {
  const serverRate = { recordsPerSecond: 20, burst: 40 }
  return new World({ ...size, timing: jitterTiming, serverRate, maxConnections: Infinity })
}

/** A cold start and four hours under jitter. */
export async function runJitter(size: Size): Promise<Finding[]> {
  const world = jitterWorld(size)
  world.node.start()
  const sentByStep = [0]
  while (world.clock.elapsedMs < DURATION_MS) {
    await world.clock.run(STEP_MS)
    sentByStep.push(world.counts.recordsSent)
  }
  const { held, everywhere } = world.survey()
  await world.node.stop('stop')

  const settledStep = SETTLED_AFTER_MS / STEP_MS
  const settledSteps = sentByStep.length - 1 - settledStep
  const steadyInWindow =
    ((world.counts.recordsSent - sentByStep[settledStep]) / settledSteps) * STEPS_IN_WINDOW
  const coldWindows = sentByStep
    .slice(0, COLD_START_MS / STEP_MS)
    .map((sentBefore, step) => sentByStep[step + STEPS_IN_WINDOW] - sentBefore)
  return [
    atMost('Records that lapsed', world.records.lapses, 0),
    atMost('Keys missing from one of their 20 closest at the end', held - everywhere, 0),
    atMost('Rate-limit refusals', world.counts.refusals, 0),
    atMost(
      'Busiest five minutes of the cold start, over the steady rate',
      Math.max(...coldWindows) / steadyInWindow,
      2.5,
    ),
  ]
}

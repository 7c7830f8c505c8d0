import { HOUR, MINUTE, SECOND } from '../virtual-clock.js'
import { atMost, type Finding } from './finding.js'
import { jitterWorld, type Size } from './jitter.js'

const DOWNTIMES_MS = [0, MINUTE, 3 * MINUTE, 5 * MINUTE]
const STEP_MS = 5 * SECOND
const UPTIME_MS = HOUR

/** Under jitter, with saved progress, the node is stopped or killed for a few minutes each hour. */
export async function runJitterRestarts(size: Size): Promise<Finding[]> {
  const world = jitterWorld(size)
  const { clock, node, counts } = world
  node.start()
  await clock.run(HOUR)
  const sentBefore = counts.recordsSent
  await clock.run(HOUR)
  const steadyInStep = ((counts.recordsSent - sentBefore) / HOUR) * STEP_MS

  const sentByStep = [counts.recordsSent]
  let wrongStatuses = 0
  for (const [restart, downMs] of DOWNTIMES_MS.entries()) {
    await node.stop(restart % 2 ? 'kill' : 'stop')
    await clock.run(downMs)
    const republisher = node.start()
    for (let upMs = 0; upMs < UPTIME_MS; upMs += STEP_MS) {
      await clock.run(STEP_MS)
      sentByStep.push(counts.recordsSent)
      if (upMs < 10 * MINUTE && !republisher.status().findable) wrongStatuses++
    }
  }
  const { held, everywhere } = world.survey()
  await node.stop('stop')

  const busiest = (windowMs: number): number => {
    const steps = windowMs / STEP_MS
    const sent = sentByStep.slice(steps).map((total, step) => total - sentByStep[step])
    return Math.max(...sent) / (steps * steadyInStep)
  }
  return [
    atMost('Records that lapsed', world.records.lapses, 0),
    atMost('Keys missing from one of their 20 closest at the end', held - everywhere, 0),
    atMost('Rate-limit refusals', counts.refusals, 0),
    atMost('Statuses after a restart that did not say findable', wrongStatuses, 0),
    atMost('Busiest five minutes, over the steady rate', busiest(5 * MINUTE), 2.5),
  ]
}

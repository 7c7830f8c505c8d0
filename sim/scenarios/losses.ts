import type { Server } from '../swarm.js'
import { HOUR, MINUTE, SECOND } from '../virtual-clock.js'
import { World } from '../world.js'
import { atLeast, atMost, type Finding, noted } from './finding.js'
import { SWEEP_INTERVAL_MS, type SweepSize } from './sweep.js'

type Size = Omit<SweepSize, 'cycles'>

const REPLICAS = 20

/** A world that has announced everything, and whose audits have slowed to their usual pace. */
async function calmWorld(size: Size): Promise<World> {
  const world = new World(size)
  world.node.start()
  await world.runFirstPass()
  await world.clock.run(HOUR)
  return world
}

/** Wipes the servers just after an audit, which is the worst moment, and follows the repair. */
async function lose(world: World, servers: Server[], limitMs: number) {
  const { clock, node, counts } = world
  let isAudited = false
  node.onEvent = ({ type }) => {
    isAudited ||= type === 'audited'
  }
  await clock.run(HOUR, () => isAudited)
  world.records.wipe(servers)
  const before = { ...counts, atMs: clock.elapsedMs }
  const lost = world.settings.keys - world.survey().findable
  const minutesUntil = async (isFindable: boolean): Promise<number> => {
    while (node.republisher?.status().findable !== isFindable) {
      if (clock.elapsedMs - before.atMs > limitMs) return Infinity
      await clock.run(10 * SECOND)
    }
    return (clock.elapsedMs - before.atMs) / MINUTE
  }
  const noticed = await minutesUntil(false)
  const repaired = await minutesUntil(true)
  const { held, findable } = world.survey()
  await node.stop('stop')
  const passes = (counts.recordsSent - before.recordsSent) / (REPLICAS * held)
  return { lost, noticed, repaired, stillLost: held - findable, passes }
}

/** Every server loses every record. */
export async function runWipe(size: Size): Promise<Finding[]> {
  const world = await calmWorld(size)
  const { lost, noticed, repaired, stillLost, passes } = await lose(
    world,
    world.swarm.alive,
    2 * HOUR,
  )
  return [
    atLeast('Keys lost', lost, size.keys),
    atMost('Minutes until the status says so', noticed, 10),
    atMost('Minutes until it says findable again', repaired, 60),
    atMost('Keys not findable then', stillLost, 0),
    atMost('Full passes sent', passes, 1.1),
  ]
}

/** The servers of one sixteenth of the keyspace lose their records, far from the sweep's cursor. */
export async function runRegionLoss(size: Size): Promise<Finding[]> {
  const world = await calmWorld(size)
  const cursor = world.node.republisher?.status().sweepPosition ?? 0
  const sixteenth = Math.floor(((cursor + 0.75) % 1) * 16)
  const servers = world.swarm.alive.filter(
    ({ position }) => Math.floor(position * 16) === sixteenth,
  )
  const { lost, noticed, repaired, stillLost, passes } = await lose(world, servers, 12 * HOUR)
  // The sweep goes on meanwhile.
  const repairPasses = passes - (repaired * MINUTE) / SWEEP_INTERVAL_MS
  return [
    atLeast('Keys lost', lost, size.keys / 20),
    atMost('Minutes until the status says so', noticed, 180),
    noted('Minutes until it says findable again', repaired),
    atMost('Keys not findable then', stillLost, 0),
    atMost('Share of the keys that the repair sent', repairPasses, 0.2),
  ]
}

/** Every server confirms each record and keeps none, cycle after cycle. Then they stop lying. */
export async function runLiars({ cycles, ...size }: SweepSize): Promise<Finding[]> {
  const world = new World(size)
  const { clock, node, swarm, counts } = world
  const passesInCycle: number[] = []
  let wrongStatuses = 0
  node.onEvent = (event) => {
    if (event.type === 'repair' && event.scope === 'all') passesInCycle[passesInCycle.length - 1]++
  }
  for (const server of swarm.alive) server.isLying = true
  const republisher = node.start()
  let lookups = 0
  for (let cycle = 0; cycle < cycles; cycle++) {
    passesInCycle.push(0)
    lookups = counts.lookups
    for (let hour = 0; hour < SWEEP_INTERVAL_MS / HOUR; hour++) {
      await clock.run(HOUR)
      if (republisher.status().findable) wrongStatuses++
    }
    lookups = counts.lookups - lookups
  }
  for (const server of swarm.alive) server.isLying = false
  await clock.run(world.cycleMs + HOUR)
  const { held, findable } = world.survey()
  if (!republisher.status().findable) wrongStatuses++
  await node.stop('stop')
  return [
    ...passesInCycle
      .slice(0, cycles)
      .map((passes, cycle) =>
        atMost(`Cycle ${cycle + 1}: full repairs`, passes, cycle === 0 ? 8 : 1),
      ),
    noted(`Cycle ${cycles}: lookups`, lookups),
    atMost('Hourly statuses that were wrong', wrongStatuses, 0),
    atMost('Keys not findable a cycle after the lies end', held - findable, 0),
  ]
}

import { expect, it } from 'vitest'
import { checkInvariants } from '../../sim/invariants.js'
import { runChurn } from '../../sim/scenarios/churn.js'
import { runFaultSeed, runFaults } from '../../sim/scenarios/faults.js'
import { runJitter } from '../../sim/scenarios/jitter.js'
import { runJitterRestarts } from '../../sim/scenarios/jitter-restarts.js'
import { runLiars, runRegionLoss, runWipe } from '../../sim/scenarios/losses.js'
import { runSweep } from '../../sim/scenarios/sweep.js'
import { Swarm } from '../../sim/swarm.js'
import { HOUR } from '../../sim/virtual-clock.js'
import { World } from '../../sim/world.js'
import { seededRandom } from '../support/random.js'

it.each([
  ['a calm sweep', () => runSweep({ seed: 1, servers: 1_000, keys: 5_000, cycles: 2 })],
  ['churn and restarts', () => runChurn({ seed: 1, servers: 300, keys: 1_000, cycles: 2 })],
  ['a wipe', () => runWipe({ seed: 1, servers: 500, keys: 3_000 })],
  ['the loss of a region', () => runRegionLoss({ seed: 1, servers: 1_000, keys: 3_000 })],
  ['lying servers', () => runLiars({ seed: 1, servers: 200, keys: 500, cycles: 3 })],
  ['jitter', () => runJitter({ seed: 1, servers: 100, keys: 2_000 })],
  ['restarts under jitter', () => runJitterRestarts({ seed: 1, servers: 60, keys: 2_000 })],
  ['random faults', () => runFaults(1, 30)],
])('meets every goal in a small world with %s', async (_name, run) => {
  const findings = await run()
  expect(findings.filter(({ goal }) => goal).length).toBeGreaterThan(1)
  expect(findings.filter(({ isMet }) => !isMet)).toEqual([])
})

it('looks up separate regions at the same time', async () => {
  const world = new World({ servers: 3_000, keys: 1_000 })
  world.node.start()
  await world.runFirstPass()
  // A simulated lookup takes 2.5 s on average.
  expect(world.clock.elapsedMs).toBeLessThan((world.counts.lookups * 2_500) / 4)
  expect(world.survey().everywhere).toBe(1_000)
})

it('replays a run from its seed', async () => {
  const run = await runFaultSeed(7)
  expect(await runFaultSeed(7)).toEqual(run)
  expect(await runFaultSeed(8)).not.toEqual(run)
})

it('holds every invariant after each turn of a replay', async () => {
  expect(await runFaultSeed(3, () => {})).toMatchObject({ unfindable: 0, sentThoughEvicted: 0 })
})

it('notices a broken invariant', async () => {
  const world = new World({ servers: 30, keys: 10 })
  const { machine } = world.node.start()
  await world.clock.run(100)
  checkInvariants(machine)
  const [{ hash }] = machine.hashes.flights.values()
  machine.hashes.scheduler.unschedule(hash)
  expect(() => checkInvariants(machine)).toThrow('A hash in flight has its next due time')
})

it('judges closeness as a sort by XOR distance does', () => {
  const random = seededRandom(1)
  const swarm = new Swarm(random)
  for (let count = 0; count < 300; count++) swarm.join()
  const bits = (position) => BigInt(position * 2 ** 48)
  for (let round = 0; round < 50; round++) {
    const target = random()
    const distance = (server) => bits(server.position) ^ bits(target)
    const sorted = swarm.alive.toSorted((a, b) => Number(distance(a) - distance(b)))
    expect(new Set(swarm.closest(target, 20))).toEqual(new Set(sorted.slice(0, 20)))
  }
})

it('notices records that lapse', async () => {
  const world = new World({ servers: 30, keys: 10 })
  world.node.start()
  await world.runFirstPass()
  await world.node.stop('stop')
  await world.clock.run(49 * HOUR)
  expect(world.survey()).toMatchObject({ findable: 0, everywhere: 0 })
  world.node.start()
  await world.runFirstPass()
  expect(world.records.lapses).toBe(10 * 20)
})

import { expect, it } from 'vitest'
import { HOUR, MINUTE, SECOND } from '../../sim/virtual-clock.js'
import { World } from '../../sim/world.js'

const CYCLE = 22 * HOUR

/** For each key, the times at which it was refreshed. One refresh reaches many servers. */
function watchRefreshes(world) {
  const times = Array.from({ length: world.settings.keys }, () => [])
  world.onStored = (_server, key) => {
    const nowMs = world.clock.elapsedMs
    if (!(nowMs - times[key].at(-1) < 5 * MINUTE)) times[key].push(nowMs)
  }
  return times
}

function expectOnceACycle(world, times, cycles) {
  for (const refreshes of times) {
    expect(refreshes.length).toBeGreaterThanOrEqual(cycles - 1)
    for (let at = 1; at < refreshes.length; at++) {
      expect(Math.abs(refreshes[at] - refreshes[at - 1] - CYCLE)).toBeLessThan(
        world.cycleMs - CYCLE + 2 * MINUTE,
      )
    }
  }
}

async function afterFirstPass(settings) {
  const world = new World(settings)
  world.node.start()
  await world.runFirstPass()
  return world
}

it('lets no record of 1,000 CIDs lapse in six days (helia #835)', async () => {
  const world = await afterFirstPass({ servers: 100, keys: 1_000 })
  await world.clock.run(6 * 24 * HOUR)
  expect(world.records.lapses).toBe(0)
  expect(world.survey().everywhere).toBe(1_000)
})

it('announces all again after 72 hours down, then once a cycle (js-libp2p #3238)', async () => {
  const world = await afterFirstPass({ servers: 100, keys: 300 })
  await world.node.stop('stop')
  await world.clock.run(72 * HOUR)
  world.node.start()
  await world.clock.run(5 * MINUTE)
  expect(world.survey().everywhere).toBe(300)
  const times = watchRefreshes(world)
  await world.clock.run(3 * CYCLE)
  expectOnceACycle(world, times, 3)
})

it('refreshes every key once a cycle with a restart every 2 h (kubo #11031)', async () => {
  const world = await afterFirstPass({ servers: 100, keys: 300 })
  const times = watchRefreshes(world)
  for (let restarts = 0; restarts < 33; restarts++) {
    await world.clock.run(2 * HOUR)
    await world.node.stop('stop')
    world.node.start()
  }
  expectOnceACycle(world, times, 3)
})

it('reaches four peers that all start with the bits 11 (go-libp2p-kad-dht #1263)', async () => {
  const world = new World({ servers: 0, keys: 500 })
  for (const position of [0.75, 0.8125, 0.875, 0.9375]) world.swarm.join(position)
  world.node.start()
  await world.runFirstPass()
  expect(world.survey()).toMatchObject({ findable: 500, everywhere: 500 })
})

it('counts nothing without peers, and sends all when one appears (kubo #10988)', async () => {
  const world = new World({ servers: 0, keys: 500 })
  const republisher = world.node.start()
  await world.clock.run(MINUTE)
  expect(republisher.status()).toMatchObject({ held: 500, announced: 0, offline: true })
  world.node.peerConnected(world.swarm.join())
  await world.clock.run(10 * SECOND)
  expect(world.survey().findable).toBe(500)
})

it('serves 19 receivers on time while one hangs (go-libp2p-kad-dht #1252)', async () => {
  const secondsToServe19 = async (isHanging) => {
    const world = new World({ servers: 20, keys: 10_000 })
    const [odd] = world.swarm.alive
    odd.isHanging = isHanging
    let stored = 0
    world.onStored = (server) => {
      if (server !== odd) stored++
    }
    world.node.start()
    expect(await world.clock.run(HOUR, () => stored >= 19 * 10_000)).toBe(true)
    return world.clock.elapsedMs / SECOND
  }
  expect(await secondsToServe19(true)).toBeLessThan((await secondsToServe19(false)) + 2)
})

it('bounds the work under way with a million keys overdue (go-libp2p-kad-dht #1259)', async () => {
  const world = new World({ servers: 3, keys: 1_000_000 })
  for (const server of world.swarm.alive) server.delayMs = 5 * SECOND
  const republisher = world.node.start()
  let mostInFlight = 0
  for (let step = 0; step < 20; step++) {
    await world.clock.run(10 * SECOND)
    mostInFlight = Math.max(mostInFlight, republisher.status().inFlight)
  }
  expect(mostInFlight).toBe(32_768)
  expect(republisher.status().overdue).toBeGreaterThan(900_000)
  expect(republisher.status().announced).toBeGreaterThan(0)
  expect(world.clock.pendingTimers).toBeLessThan(50)
})

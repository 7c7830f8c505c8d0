import { jitterTiming, type RepublishTiming, sweepTiming } from '../../packages/core/src/index.js'
import { kademliaPosition } from '../../src/net/dht/keyspace.js'
import { seededRandom } from '../../test/support/random.js'
import { NO_FAULTS } from '../environment.js'
import { checkInvariants } from '../invariants.js'
import { HOUR, MINUTE, SECOND } from '../virtual-clock.js'
import { World } from '../world.js'
import { atMost, type Finding, noted } from './finding.js'

const FAULTS_IN_A_RUN = 40
/** A check reads every flight, so one after each turn would take most of the time. */
const TURNS_FOR_CHECK = 32

type Fault = (world: World) => unknown

const pick = <Item>(random: () => number, items: readonly Item[]): Item =>
  items[Math.floor(random() * items.length)]

function forSomeKeys({ settings, random }: World, act: (key: number) => void): void {
  const share = random() / 2
  for (let key = 0; key < settings.keys; key++) if (random() < share) act(key)
}

const FAULTS: Record<string, Fault> = {
  partition: (world) => world.partition(pick(world.random, [0, 0.5, 0.9, 1])),
  churn({ swarm, random }) {
    const count = random() * 0.5 * swarm.alive.length
    for (let replaced = 0; replaced < count; replaced++) swarm.replaceOne()
  },
  hang({ swarm, random }) {
    const share = pick(random, [0, 0.1, 0.5, 1])
    for (const server of swarm.alive) server.isHanging = random() < share
  },
  slowServers({ swarm, random }) {
    const share = pick(random, [0, 0.1, 0.5])
    for (const server of swarm.alive) server.delayMs = random() < share ? 25 * SECOND : 0
  },
  lie({ swarm, random }) {
    const share = pick(random, [0, 0.3, 0.6, 1])
    for (const server of swarm.alive) server.isLying = random() < share
  },
  wipe({ swarm, records, random }) {
    const width = pick(random, [1 / 16, 1 / 2, 1])
    records.wipe(swarm.alive.filter(({ position }) => position < width))
  },
  async changeScope({ node, random, clock }) {
    node.changeScope(pick(random, ['new', 'same'] as const))
    // The new scope starts after the old one's last save.
    await clock.run(0)
  },
  audit: ({ node }) => node.republisher?.audit(),
  cutLookupsShort: ({ faults, random }) =>
    Object.assign(faults, { shortLookupRate: pick(random, [0, 0.3]) }),
  sleep: ({ clock, random, cycleMs }) => clock.sleep(random() * 4 * cycleMs),
  loseReplies: ({ faults, random }) =>
    Object.assign(faults, { lostReplyRate: pick(random, [0, 0.2, 1]) }),
  failLookups: ({ faults, random }) =>
    Object.assign(faults, { lookupFailureRate: pick(random, [0, 0.5, 1]) }),
  failDisk: ({ faults, random }) =>
    Object.assign(faults, { diskFailureRate: pick(random, [0, 0.3, 1]) }),
  slowDown: ({ faults, random }) => Object.assign(faults, { slowdown: pick(random, [1, 10, 100]) }),
  stepClock: ({ clock, random, cycleMs }) =>
    clock.step((random() - 0.5) * pick(random, [0.1, 2, 100]) * cycleMs),
  // Many more than the event queue holds.
  addBurst: (world) => forSomeKeys(world, (key) => world.node.add(key)),
  evictBurst: (world) => forSomeKeys(world, (key) => world.node.evict(key)),
  refresh: ({ node }) => node.republisher?.refresh(),
  goDown: ({ node, random }) => node.stop(pick(random, ['stop', 'kill'] as const)),
  async restart({ node, random }) {
    await node.stop(pick(random, ['stop', 'kill'] as const))
    node.start()
  },
}

const TIMINGS: (() => RepublishTiming)[] = [
  jitterTiming,
  () =>
    sweepTiming({ position: kademliaPosition, intervalMs: 2 * HOUR, recordLifetimeMs: 4.4 * HOUR }),
]

export interface FaultRun {
  /** Held keys that the one cycle after the faults did not renew on a server that finders ask. */
  unfindable: number
  sentThoughEvicted: number
  /** The node does not call its content findable at the end. */
  isStatusWrong: boolean
  recordsSent: number
}

/** A small world of the seed's choosing suffers random faults, and then gets one calm cycle. */
export async function runFaultSeed(seed: number, log?: (line: string) => void): Promise<FaultRun> {
  const random = seededRandom(~seed)
  const timing = pick(random, TIMINGS)
  const { receiverRate } = timing()
  const world = new World({
    seed,
    servers: pick(random, [3, 15, 25, 60, 200]),
    keys: pick(random, [20, 100, 300]),
    timing,
    serverRate: receiverRate === 'unlimited' ? undefined : receiverRate,
    republisher: { maxQueuedEvents: 8, maxInFlight: pick(random, [64, 32_768]) },
  })
  const { clock, node, swarm, counts } = world
  log?.(
    `${world.settings.servers} servers, ${world.settings.keys} keys, ${world.cycleMs / MINUTE} min a cycle`,
  )
  const check = (): void => node.republisher && checkInvariants(node.republisher.machine)
  let turns = 0
  clock.afterTurn = () => (log || ++turns % TURNS_FOR_CHECK === 0) && check()
  node.start()
  for (let count = 0; count < FAULTS_IN_A_RUN; count++) {
    // Some gaps are short enough to catch sends and lookups under way.
    await clock.run(random() * pick(random, [100, 5_000, MINUTE, world.cycleMs / 3]))
    const name = pick(random, Object.keys(FAULTS))
    await FAULTS[name](world)
    check()
    log?.(`${(clock.elapsedMs / MINUTE).toFixed(2)} min: ${name}`)
  }

  world.partition(0)
  Object.assign(world.faults, NO_FAULTS)
  for (const server of swarm.alive)
    Object.assign(server, { isHanging: false, isLying: false, delayMs: 0 })
  if (!node.republisher) node.start()
  await clock.run(world.cycleMs)
  const { held, findable } = world.survey()
  // Records from before the calm could hide a node that has stopped sending. The extra minute is
  // for hashes that came due at its very end.
  await clock.run(MINUTE)
  const renewed = world.survey(world.cycleMs + MINUTE).findable
  const isStatusWrong = node.republisher?.status().findable !== true
  await node.stop('stop')
  const { sentThoughEvicted, recordsSent } = counts
  const unfindable = held - Math.min(findable, renewed)
  return { unfindable, sentThoughEvicted, isStatusWrong, recordsSent }
}

export async function runFaults(firstSeed: number, seeds: number): Promise<Finding[]> {
  const failures: Finding[] = []
  const total = { unfindable: 0, sentThoughEvicted: 0, wrongStatuses: 0 }
  for (let seed = firstSeed; seed < firstSeed + seeds; seed++) {
    const { unfindable, sentThoughEvicted, isStatusWrong } = await runFaultSeed(seed).catch(
      (cause) => {
        throw new Error(`Seed ${seed} broke down`, { cause })
      },
    )
    total.unfindable += unfindable
    total.sentThoughEvicted += sentThoughEvicted
    total.wrongStatuses += Number(isStatusWrong)
    const wrong = unfindable + sentThoughEvicted + Number(isStatusWrong)
    if (wrong > 0) failures.push(atMost(`Seed ${seed}: things wrong`, wrong, 0))
  }
  return [
    noted('Seeds', seeds),
    atMost('Held keys not findable one cycle after the faults', total.unfindable, 0),
    atMost('Records sent of evicted keys', total.sentThoughEvicted, 0),
    atMost('Runs whose status does not then say findable', total.wrongStatuses, 0),
    ...failures,
  ]
}

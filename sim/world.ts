import type { RepublisherOptions, RepublishTiming } from '../packages/core/src/index.js'
import { sweepTiming } from '../packages/core/src/index.js'
import type { ReceiverRate } from '../packages/core/src/schedule/timing.js'
import { kademliaPosition } from '../src/net/dht/keyspace.js'
import { seededRandom } from '../test/support/random.js'
import { SimulatedNode } from './node.js'
import { StoredRecords } from './stored-records.js'
import { type Server, Swarm } from './swarm.js'
import { VirtualClock } from './virtual-clock.js'

/** A finder asks this many servers, the closest to the key. */
const SEARCHED = 20
/** When a partition heals, this many of the servers beyond it connect to the node. */
const RECONNECTING = 20

export interface WorldSettings {
  seed: number
  servers: number
  keys: number
  /** Called at each start. Servers keep records for its `recordLifetimeMs`. */
  timing: () => RepublishTiming
  maxConnections: number
  /** Servers refuse records past this rate. */
  serverRate?: ReceiverRate
  republisher?: Partial<RepublisherOptions>
}

export interface Survey {
  held: number
  /** Held keys with a live record on at least one of their 20 closest servers. */
  findable: number
  /** Held keys that all of their 20 closest servers were sent within the last cycle. */
  everywhere: number
  medianHolders: number
}

export interface Faults {
  isPartitioned: boolean
  lostReplyRate: number
  lookupFailureRate: number
  /** The share of lookups that end early, with only some of the closest. */
  shortLookupRate: number
  diskFailureRate: number
  /** Multiplies every latency. */
  slowdown: number
}

export const NO_FAULTS: Readonly<Faults> = {
  isPartitioned: false,
  lostReplyRate: 0,
  lookupFailureRate: 0,
  shortLookupRate: 0,
  diskFailureRate: 0,
  slowdown: 1,
}

/** One node among simulated DHT servers. The same settings give the same run. */
export class World {
  readonly settings: WorldSettings
  readonly random: () => number
  readonly clock = new VirtualClock()
  readonly swarm: Swarm
  readonly records: StoredRecords
  readonly node: SimulatedNode
  /** The longest that the timing lets a hash wait. */
  readonly cycleMs: number
  readonly faults: Faults = { ...NO_FAULTS }
  readonly counts = {
    lookups: 0,
    audits: 0,
    dials: 0,
    mostConnections: 0,
    recordsSent: 0,
    refusals: 0,
    sentThoughEvicted: 0,
  }
  onStored: ((server: Server, key: number) => void) | undefined
  readonly #positions: Float64Array

  constructor(settings: Pick<WorldSettings, 'servers' | 'keys'> & Partial<WorldSettings>) {
    this.settings = {
      seed: 1,
      timing: () => sweepTiming({ position: kademliaPosition }),
      maxConnections: 200,
      ...settings,
    }
    const { seed, servers, keys, timing } = this.settings
    this.random = seededRandom(seed)
    this.swarm = new Swarm(this.random)
    for (let count = 0; count < servers; count++) this.swarm.join()
    this.cycleMs = timing().longestGapMs
    this.records = new StoredRecords(keys, timing().recordLifetimeMs)
    this.node = new SimulatedNode(this)
    this.#positions = new Float64Array(keys).map((_, key) =>
      kademliaPosition(this.node.hashOf(key)),
    )
  }

  /** Cuts the node off from about this share of the servers. 0 heals. */
  partition(share: number): void {
    const wereCutOff = this.swarm.everyone.filter((server) => server.isAlive && server.isCutOff)
    this.faults.isPartitioned = share > 0
    for (const server of this.swarm.alive) server.isCutOff = this.random() < share
    const returned = wereCutOff.filter((server) => !server.isCutOff)
    for (const server of returned.slice(0, RECONNECTING)) this.node.peerConnected(server)
  }

  noteSend(keys: number[]): void {
    this.counts.recordsSent += keys.length
    for (const key of keys) if (!this.node.isHeld[key]) this.counts.sentThoughEvicted++
  }

  /** A record reaches a server. Returns whether the server confirms it. */
  receive(server: Server, key: number): boolean {
    const nowMs = this.clock.elapsedMs
    const rate = this.settings.serverRate
    if (rate) {
      const earned = ((nowMs - server.tokensAtMs) / 1000) * rate.recordsPerSecond
      server.tokens = Math.min(rate.burst, server.tokens + earned)
      server.tokensAtMs = nowMs
      if (server.tokens < 1) {
        this.counts.refusals++
        return false
      }
      server.tokens--
    }
    if (server.isLying) return true
    this.records.store(key, server, nowMs)
    this.onStored?.(server, key)
    return true
  }

  /** Looks at every held key, as the servers have it now. `maxAgeMs` leaves out older records. */
  survey(maxAgeMs?: number): Survey {
    const nowMs = this.clock.elapsedMs
    const keysWithHolders = new Array<number>(SEARCHED + 1).fill(0)
    // A record's age runs from its arrival, which a minute covers the delay of.
    const recentMs = this.cycleMs + 60_000
    let held = 0
    let everywhere = 0
    for (let key = 0; key < this.#positions.length; key++) {
      if (!this.node.isHeld[key]) continue
      const closest = this.swarm.closest(this.#positions[key], SEARCHED)
      const holders = this.records.countHolders(key, closest, nowMs, maxAgeMs)
      held++
      keysWithHolders[holders]++
      if (holders < closest.length) continue
      if (this.records.countHolders(key, closest, nowMs, recentMs) === holders) everywhere++
    }
    let seen = 0
    const medianHolders = keysWithHolders.findIndex((count) => {
      seen += count
      return seen >= held / 2
    })
    return { held, findable: held - keysWithHolders[0], everywhere, medianHolders }
  }

  /** Runs until every key was accepted and nothing is on its way. */
  async runFirstPass(): Promise<void> {
    const isDone = (): boolean => {
      const status = this.node.republisher?.status()
      return status?.findable === true && status.overdue === 0
    }
    const deadlineMs = this.clock.elapsedMs + this.cycleMs
    do {
      if (this.clock.elapsedMs > deadlineMs) throw new Error('The first pass took over a cycle')
      await this.clock.run(10_000)
    } while (!isDone())
    // The last hashes were accepted by one receiver, and have yet to reach the others.
    await this.clock.run(10_000)
  }
}

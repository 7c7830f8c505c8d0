import type { RepublisherOptions, RepublishTiming } from '../packages/core/src/index.js'
import { sweepTiming } from '../packages/core/src/index.js'
import type { ReceiverRate } from '../packages/core/src/schedule/timing.js'
import { kademliaPosition } from '../src/net/dht/keyspace.js'
import { seededRandom } from '../test/support/random.js'
import { StoredRecords } from './stored-records.js'
import { type Server, Swarm } from './swarm.js'
import { VirtualClock } from './virtual-clock.js'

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

export type GivenSettings = Pick<WorldSettings, 'servers' | 'keys'> & Partial<WorldSettings>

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

/** All of a world but its node: the time, the servers, their records and the faults. */
export class Environment {
  readonly settings: WorldSettings
  readonly random: () => number
  readonly clock = new VirtualClock()
  readonly swarm: Swarm
  readonly records: StoredRecords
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

  constructor(settings: GivenSettings) {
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
}

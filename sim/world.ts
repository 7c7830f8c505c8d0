import { kademliaPosition } from '../src/net/dht/keyspace.js'
import { Environment, type GivenSettings } from './environment.js'
import { SimulatedNode } from './node.js'

/** A finder asks this many servers, the closest to the key. */
const SEARCHED = 20
/** When a partition heals, this many of the servers beyond it connect to the node. */
const RECONNECTING = 20

export interface Survey {
  held: number
  /** Held keys with a live record on at least one of their 20 closest servers. */
  findable: number
  /** Held keys that all of their 20 closest servers were sent within the last cycle. */
  everywhere: number
  medianHolders: number
}

/** One node among simulated DHT servers. The same settings give the same run. */
export class World extends Environment {
  readonly node: SimulatedNode
  readonly #positions: Float64Array

  constructor(settings: GivenSettings) {
    super(settings)
    this.node = new SimulatedNode(this)
    this.#positions = new Float64Array(settings.keys).map((_, key) =>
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

import type { Network, ProviderRecord } from '../packages/core/src/index.js'
import type { PlacedPeer } from '../packages/core/src/keyspace/peer-trie.js'
import { RegionMap } from '../packages/core/src/keyspace/region-map.js'
import { KADEMLIA, kademliaPosition } from '../src/net/dht/keyspace.js'
import type { Environment } from './environment.js'
import { keyOfHash } from './keys.js'
import type { Server } from './swarm.js'
import { SECOND } from './virtual-clock.js'

const LOOKUP_SIZE = 20
/** A running lookup takes this many of the node's connections, and leaves none of use behind. */
const CONNECTIONS_FOR_LOOKUP = 10
const DIAL_ROUND_TRIPS = 3
const DIAL_TIMEOUT_MS = 5 * SECOND

const never = (): Promise<never> => new Promise(() => {})

/** The network as one run of the node sees it: the real region map over simulated sockets. */
export class SimulatedNetwork implements Network {
  readonly regions: RegionMap
  readonly #environment: Environment
  readonly #isHeld: Uint8Array
  /** Least recently used first. */
  readonly #connections = new Set<Server>()
  readonly #busy = new Set<Server>()
  #lookups = 0

  constructor(environment: Environment, isHeld: Uint8Array) {
    this.#isHeld = isHeld
    this.#environment = environment
    this.regions = new RegionMap({
      ...KADEMLIA,
      lookup: (key) => this.#lookUp(key),
      now: () => environment.clock.now(),
    })
  }

  receivers(hash: Uint8Array, count: number, options: { signal: AbortSignal }): Promise<string[]> {
    return this.regions.closest(hash, count, options)
  }

  knownReceivers(hash: Uint8Array, count: number): string[] | undefined {
    return this.regions.known(hash, count)
  }

  hasPeers(): boolean {
    return this.#environment.swarm.alive.some((server) => !server.isCutOff)
  }

  async send(
    receiver: string,
    records: readonly ProviderRecord[],
    { signal }: { signal: AbortSignal },
  ): Promise<boolean[]> {
    const { clock, swarm, faults, counts, random } = this.#environment
    const server = swarm.everyone[Number(receiver)]
    const keys = records.map(({ hash }) => keyOfHash(hash))
    const failed = (): void => {
      this.#busy.delete(server)
      this.#connections.delete(server)
      this.regions.peerFailed(server)
    }
    counts.recordsSent += keys.length
    for (const key of keys) if (!this.#isHeld[key]) counts.sentThoughEvicted++
    signal.addEventListener('abort', failed)
    if (!server.isAlive || server.isCutOff) {
      await clock.wait(DIAL_TIMEOUT_MS)
      failed()
      throw new Error(`Could not dial server ${receiver}`)
    }
    const roundTripMs = server.roundTripMs * (0.5 + random()) * faults.slowdown
    const dialMs = this.#connect(server) ? DIAL_ROUND_TRIPS * roundTripMs : 0
    await clock.wait(dialMs + roundTripMs / 2 + server.delayMs)
    signal.throwIfAborted()
    if (server.isHanging) return never()
    const answers = keys.map((key) => this.#environment.receive(server, key))
    if (random() < faults.lostReplyRate) return never()
    await clock.wait(roundTripMs / 2)
    this.#busy.delete(server)
    return answers
  }

  /** The questions go over the lookup's own connections. */
  async audit(
    hash: Uint8Array,
    count: number,
    options: { signal: AbortSignal },
  ): Promise<boolean[]> {
    const { clock, swarm, records, faults, counts } = this.#environment
    counts.audits++
    const names = await this.regions.closestAfresh(hash, options)
    const servers = names.slice(0, count).map((name) => swarm.everyone[Number(name)])
    await clock.wait(
      Math.max(0, ...servers.map(({ roundTripMs }) => roundTripMs)) * faults.slowdown,
    )
    return servers
      .filter(({ isAlive, isCutOff, isHanging }) => isAlive && !isCutOff && !isHanging)
      .map((server) => records.countHolders(keyOfHash(hash), [server], clock.elapsedMs) > 0)
  }

  /** Returns whether that took a dial. */
  #connect(server: Server): boolean {
    const isDial = !this.#connections.delete(server)
    if (isDial) this.#environment.counts.dials++
    this.#connections.add(server)
    this.#busy.add(server)
    this.#trimConnections()
    return isDial
  }

  #trimConnections(): void {
    const { counts, settings } = this.#environment
    const open = (): number => this.#connections.size + this.#lookups * CONNECTIONS_FOR_LOOKUP
    for (const server of this.#connections) {
      if (open() <= settings.maxConnections) break
      if (!this.#busy.has(server)) this.#connections.delete(server)
    }
    counts.mostConnections = Math.max(counts.mostConnections, open())
  }

  /** Faults aside, it finds exactly the closest servers that can be reached. */
  async #lookUp(key: Uint8Array): Promise<PlacedPeer[]> {
    const { clock, swarm, faults, counts, random } = this.#environment
    counts.lookups++
    this.#lookups++
    this.#trimConnections()
    await clock.wait((1 + 3 * random()) * SECOND * faults.slowdown)
    this.#lookups--
    if (random() < faults.lookupFailureRate) throw new Error('The lookup failed')
    const reachable = faults.isPartitioned
      ? swarm.alive.filter((server) => !server.isCutOff)
      : swarm.alive
    const size = random() < faults.shortLookupRate ? Math.ceil(random() * 19) : LOOKUP_SIZE
    return swarm.closest(kademliaPosition(key), size, reachable)
  }
}

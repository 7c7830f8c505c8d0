import { type CircuitRelayService, circuitRelayServer } from '@libp2p/circuit-relay-v2'
import {
  type Connection,
  type PeerId,
  type Stream,
  serviceDependencies,
  start,
  stop,
} from '@libp2p/interface'
import { RateLimiter } from '@libp2p/utils'
import { requireCount, withDefaults } from '@softstate/core/internal'
import { hostOf, hostsAtLimit } from '../addresses.js'
import { isInClosedGroup } from '../group.js'
import { type NodeComponents, onCircuit, withOverrides } from '../internals.js'
import { AUTONAT_PROTOCOL, dialBack } from './autonat.js'
import { UNTIL_WITHDRAWN } from './context.js'
import { RelayMeter } from './relay-meter.js'

/** Nothing is said on it. A peer that lists it relays, and tests addresses, for its group. */
const HUB_PROTOCOL = '/softstate/hub/1.0.0'

export const DEFAULT_LIMITS = {
  /** How many nodes it relays for. Default: 128. */
  reservations: 128,
  /** How many of them at one IP address. Default: 16. */
  reservationsPerHost: 16,
  /** How many relayed connections one node can have at once. Default: 32, or 256 at a closed `startHub`. */
  circuitsPerReservation: 32,
  /** What a relayed connection may carry at an open hub: enough to arrange a punch. Default: 128 KiB. */
  circuitBytes: 128 << 10,
  /** How long it may last there. Default: 120. */
  circuitSeconds: 120,
  /** What the hub carries in a second, over all relayed connections. Default: 10,000,000. */
  relayBytesPerSecond: 10_000_000,
  /** How many AutoNAT requests it takes in a minute. Default: 240. */
  dialBacksPerMinute: 240,
  /** How many of them from one IP address. Default: 30. */
  dialBacksPerHostPerMinute: 30,
}

/** What strangers may ask of a hub. */
export type HubLimits = typeof DEFAULT_LIMITS

export interface HubRelay {
  readonly limits: Readonly<HubLimits>
  /** The counts of refusals and of AutoNAT requests run from the node's creation. */
  status(): {
    reservations: number
    /** The IP addresses that have `reservationsPerHost` of them. */
    fullHosts: string[]
    /** The IP address of each. */
    hosts: string[]
    refusedReservations: number
    dialBacks: number
    /** Relayed connections that are open. */
    circuits: number
    relayedBytes: number
  }
}

/** Takes a peer from the peer store, or the detail of a `peer:identify` event. */
export function isHub({ protocols }: { protocols: readonly string[] }): boolean {
  return protocols.includes(HUB_PROTOCOL)
}

/**
 * The serving half of `reachability`, for a node that others can dial: a relay and an AutoNAT server.
 * The node announces every address that it listens on. Beside `closedGroup`, it carries files too.
 *
 * @example
 * const node = await createLibp2p({ ...options, services: { hub: hubRelay(), identify: identify() } })
 * @throws {TypeError | RangeError} For a limit that is unknown, or no positive whole number.
 */
export function hubRelay(init: Partial<HubLimits> = {}): (components: NodeComponents) => HubRelay {
  const limits = withDefaults(DEFAULT_LIMITS, init)
  for (const [name, value] of Object.entries(limits)) requireCount(name, value)
  return (components) => new HubService(components, limits)
}

class HubService implements HubRelay {
  readonly [Symbol.toStringTag] = 'softstate/hub-relay'
  readonly [serviceDependencies] = ['@libp2p/identify']
  readonly limits: HubLimits
  readonly #components: NodeComponents
  #madeRelay: CircuitRelayService | undefined
  readonly #meter: RelayMeter
  readonly #dialBacks: RateLimiter
  readonly #dialBacksByHost: RateLimiter
  readonly #counts = { refusedReservations: 0, dialBacks: 0 }

  constructor(components: NodeComponents, limits: HubLimits) {
    this.limits = limits
    this.#components = components
    const eachMinute = (points: number): RateLimiter => new RateLimiter({ points, duration: 60 })
    this.#dialBacks = eachMinute(limits.dialBacksPerMinute)
    this.#dialBacksByHost = eachMinute(limits.dialBacksPerHostPerMinute)
    this.#meter = new RelayMeter(limits.relayBytesPerSecond)
    trustedListeners(components)
    components.events.addEventListener('peer:disconnect', ({ detail }) => this.#release(detail))
  }

  /** Made at its first use, since `closedGroup` may come later among the services. */
  get #relay(): CircuitRelayService {
    this.#madeRelay ??= this.#makeRelay(this.#components, this.limits)
    return this.#madeRelay
  }

  #makeRelay(components: NodeComponents, limits: HubLimits): CircuitRelayService {
    const gater = components.connectionGater
    const relay = circuitRelayServer({
      maxOutboundStopStreams: limits.circuitsPerReservation,
      reservations: {
        maxReservations: limits.reservations,
        applyDefaultLimit: !isInClosedGroup(components),
        defaultDataLimit: BigInt(limits.circuitBytes),
        defaultDurationLimit: limits.circuitSeconds * 1000,
      },
    })(
      withOverrides(components, {
        connectionGater: {
          denyOutboundRelayedConnection: gater.denyOutboundRelayedConnection?.bind(gater),
          denyInboundRelayReservation: async (peer) =>
            (await gater.denyInboundRelayReservation?.(peer)) === true || !this.#admit(peer),
        },
        // The relay takes the first, and after a change of address the oldest is dead.
        connectionManager: {
          getConnections: (peer) =>
            components.connectionManager
              .getConnections(peer)
              .filter(({ direction }) => direction === 'inbound')
              .reverse(),
        },
      }),
    )
    onCircuit(relay, (dialler, dialled) => this.#meter.add(dialler, dialled))
    return relay
  }

  status(): ReturnType<HubRelay['status']> {
    const hosts = [...this.#relay.reservations.values()].map(({ addr }) => hostOf(addr))
    const fullHosts = hostsAtLimit(hosts, this.limits.reservationsPerHost)
    return { reservations: hosts.length, fullHosts, hosts, ...this.#counts, ...this.#meter.counts }
  }

  async start(): Promise<void> {
    const { registrar } = this.#components
    await start(this.#relay)
    await registrar.handle(AUTONAT_PROTOCOL, this.#onAutoNat, { maxInboundStreams: 2 })
    await registrar.handle(HUB_PROTOCOL, (stream) => stream.close(), { maxInboundStreams: 1 })
  }

  async stop(): Promise<void> {
    await stop(this.#relay)
    await this.#components.registrar.unhandle(AUTONAT_PROTOCOL)
    await this.#components.registrar.unhandle(HUB_PROTOCOL)
  }

  #admit(peer: PeerId): boolean {
    // A renewal starts afresh: the stock relay lets a reservation lapse after its second renewal.
    this.#release(peer)
    const connections = this.#components.connectionManager.getConnections(peer)
    const hosts = connections.map(({ remoteAddr }) => hostOf(remoteAddr))
    const held = [...this.#relay.reservations.values()]
    const isAdmitted =
      held.length < this.limits.reservations &&
      held.filter(({ addr }) => hosts.includes(hostOf(addr))).length <
        this.limits.reservationsPerHost
    if (!isAdmitted) this.#counts.refusedReservations++
    return isAdmitted
  }

  /** The stock relay keeps the place of a node that has left, for two hours. */
  #release(peer: PeerId): void {
    this.#relay.reservations.get(peer)?.signal.clear()
    this.#relay.reservations.delete(peer)
  }

  readonly #onAutoNat = async (stream: Stream, asker: Connection): Promise<void> => {
    this.#dialBacksByHost.consume(hostOf(asker.remoteAddr))
    this.#dialBacks.consume('all')
    this.#counts.dialBacks++
    await dialBack(this.#components, stream, asker)
  }
}

/** A service. libp2p withholds a public address until it is confirmed, as the user's choice does here. */
export function trustedListeners({ addressManager, events }: NodeComponents): object {
  events.addEventListener('transport:listening', ({ detail: listener }) => {
    for (const address of listener.getAddrs()) {
      addressManager.confirmObservedAddr(address, { type: 'transport', ...UNTIL_WITHDRAWN })
    }
  })
  return {}
}

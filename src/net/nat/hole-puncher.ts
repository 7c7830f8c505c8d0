import { setTimeout as sleep } from 'node:timers/promises'
import { multicodec as DCUTR_PROTOCOL, dcutr } from '@libp2p/dcutr'
import { type Connection, DialError, type Stream, stop } from '@libp2p/interface'
import type { OpenConnectionOptions } from '@libp2p/interface-internal'
import type { Multiaddr } from '@multiformats/multiaddr'
import { TCP } from '@multiformats/multiaddr-matcher'
import { familyOf, isPlainTcp, withPeerId } from '../addresses.js'
import { type Dcutr, sibling, withOverrides } from '../internals.js'
import { type Context, protect } from './context.js'
import { dialAny, dialDirect } from './direct-dial.js'
import type { PortMapper, PortMapping } from './port-mapping.js'

/** Short, since a reader behind NAT may claim a public address, and its punch waits for this. */
const CALL_BACK_TIMEOUT_MS = 1_500
const PUNCH_TIMEOUT_MS = 4_000
const REDIAL_MS = 100
const MOST_ADDRESSES = 8

export interface PunchCounts {
  /** Readers that came through a relay and got a direct connection. */
  succeeded: number
  /** Those that were dialled and got none. */
  failed: number
}

/**
 * Turns relayed connections into direct ones. libp2p's DCUtR runs the protocol; it is given the
 * mapped port as the node's address, and dials that leave from that port.
 */
export class HolePuncher {
  readonly counts: PunchCounts = { succeeded: 0, failed: 0 }
  readonly #context: Context
  readonly #mapper: PortMapper
  /** A reader may come through both relays, and two punches cannot share a pair of ports. */
  readonly #turns = new Map<string, Promise<void>>()
  readonly #tried = new WeakSet<Connection>()

  constructor(context: Context, mapper: PortMapper) {
    this.#context = context
    this.#mapper = mapper
  }

  /** Gives the function that stops it. */
  async start(): Promise<() => Promise<void>> {
    const { components } = this.#context
    const { registrar } = components
    // Helia comes with the stock service, which would answer with addresses that lead nowhere.
    await stop(sibling(components, '@libp2p/dcutr'))
    await registrar.handle(DCUTR_PROTOCOL, (stream, relayed) => this.#asReader(stream, relayed), {
      maxInboundStreams: 2,
      runOnLimitedConnection: true,
    })
    const topology = await registrar.register(DCUTR_PROTOCOL, {
      notifyOnLimitedConnection: true,
      onConnect: (_, connection) => this.#onConnect(connection),
    })
    return async () => {
      registrar.unregister(topology)
      await registrar.unhandle(DCUTR_PROTOCOL)
    }
  }

  #onConnect(connection: Connection): void {
    if (connection.direct || connection.direction !== 'inbound') return
    if (this.#tried.has(connection)) return
    this.#tried.add(connection)
    const reader = `${connection.remotePeer}`
    const turn = (this.#turns.get(reader) ?? Promise.resolve())
      .then(() => this.#asHolder(connection))
      .catch((error) => this.#context.log('no punch for %s - %e', reader, error))
      .then(() => {
        if (this.#turns.get(reader) === turn) this.#turns.delete(reader)
      })
    this.#turns.set(reader, turn)
  }

  async #asHolder(relayed: Connection): Promise<void> {
    const { components } = this.#context
    // An older direct connection must be dead, or the reader would have used it.
    const isServed = (): boolean =>
      components.connectionManager
        .getConnections(relayed.remotePeer)
        .some(({ direct, timeline }) => direct && timeline.open >= relayed.timeline.open)
    if (relayed.status !== 'open' || isServed()) return
    const mapping = await this.#mapper.current()
    let hasPunched = false
    const protocol = this.#protocol(relayed, mapping, (addresses, signal, { initiator }) => {
      // A reader with a public address needs no hole.
      const callBack = { signal, connectTimeoutMs: CALL_BACK_TIMEOUT_MS }
      if (initiator !== false) return dialAny(components, addresses, callBack)
      hasPunched = true
      return this.#punch(addresses, signal, mapping, { answers: true })
    })
    try {
      await protocol.upgradeInbound(relayed)
    } finally {
      if (isServed()) this.counts.succeeded++
      else if (hasPunched) this.counts.failed++
      this.#context.report()
    }
  }

  async #asReader(stream: Stream, relayed: Connection): Promise<void> {
    if (relayed.direct || relayed.direction !== 'outbound') {
      throw new DialError('Only a peer that was dialled through a relay may ask for a punch')
    }
    const mapping = await this.#mapper.current()
    const protocol = this.#protocol(relayed, mapping, (addresses, signal) =>
      this.#punch(addresses, signal, mapping, { answers: false }),
    )
    await protocol.handleIncomingUpgrade(stream, relayed)
  }

  #protocol(
    { remotePeer }: Connection,
    mapping: PortMapping | undefined,
    dial: (
      addresses: Multiaddr[],
      signal: AbortSignal,
      options: OpenConnectionOptions,
    ) => Promise<Connection>,
  ): Dcutr {
    const { components } = this.#context
    const openConnection = async (target: unknown, options: OpenConnectionOptions = {}) => {
      if (await components.connectionGater.denyDialPeer?.(remotePeer)) {
        throw new DialError(`This node does not dial ${remotePeer}`)
      }
      const addresses = (target as Multiaddr[])
        .filter((address) => TCP.exactMatch(address))
        .slice(0, MOST_ADDRESSES)
        .map((address) => withPeerId(address, remotePeer))
      const connection = await dial(addresses, options.signal as AbortSignal, options)
      await protect(components, remotePeer)
      return connection
    }
    return dcutr()(
      withOverrides(components, {
        addressManager: { getAddresses: () => (mapping === undefined ? [] : [mapping.outside]) },
        connectionManager: { openConnection },
      }),
    ) as Dcutr
  }

  async #punch(
    addresses: Multiaddr[],
    signal: AbortSignal,
    mapping: PortMapping | undefined,
    { answers }: { answers: boolean },
  ): Promise<Connection> {
    if (mapping === undefined) throw new DialError('The outside address is not known')
    const { localPort, outside } = mapping
    const targets = addresses.filter(
      (address) => isPlainTcp(address) && familyOf(address) === familyOf(outside),
    )
    const options = { signal, localPort, answers, connectTimeoutMs: PUNCH_TIMEOUT_MS }
    const connection = await dialAny(this.#context.components, targets, options, dialPastRefusals)
    // A punched hole settles what a single peer could not. Only as the answering end is it sure
    // that the other side's dial met this one.
    if (answers) Object.assign(mapping, { stability: 'stable', isCertain: true })
    return connection
  }
}

/** A host with no firewall refuses a dial that comes just before its own has left. */
const dialPastRefusals: typeof dialDirect = (components, address, options) =>
  dialDirect(components, address, options).catch(async (error) => {
    if (error.code !== 'ECONNREFUSED') throw error
    await sleep(REDIAL_MS, undefined, { signal: options.signal })
    return dialPastRefusals(components, address, options)
  })

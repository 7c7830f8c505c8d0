// All that softstate uses of libp2p beyond its published interfaces. package.json pins the packages
// named here, and libp2p itself, to exact versions: check this file before raising one.
import { randomBytes } from 'node:crypto'
import type { Socket } from 'node:net'
import type { CircuitRelayService, CircuitRelayTransportComponents } from '@libp2p/circuit-relay-v2'
import type { IdentifyPushComponents } from '@libp2p/identify'
import {
  type AbortOptions,
  type Connection,
  type ConnectionEncrypter,
  type MessageStream,
  type PeerId,
  type PeerInfo,
  type PeerRouting,
  type Startable,
  type Stream,
  serviceCapabilities,
  type Transport,
  type TypedEventTarget,
  type Upgrader,
} from '@libp2p/interface'
import type { KadDHT, KadDHTComponents, MessageType } from '@libp2p/kad-dht'
import type { AbstractMultiaddrConnection } from '@libp2p/utils'
import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import type { Uint8ArrayList } from 'uint8arraylist'

/** The class of @libp2p/kad-dht. */
export interface KadInternals extends KadDHT, Startable {
  readonly protocol: string
  readonly components: KadDHTComponents
  readonly routingTable: TypedEventTarget<{ 'peer:add': CustomEvent<PeerId> }> & {
    readonly size: number
    closestPeers(position: Uint8Array, options: { count: number }): PeerId[]
  }
  readonly providers: {
    getProviders(cid: CID, options?: AbortOptions): Promise<PeerId[]>
  }
  /** Answers what other peers ask of a server. */
  readonly rpc: {
    handleMessage(peer: PeerId, message: KadMessage): Promise<KadMessage | undefined>
  }
  peerInfoMapper(peer: PeerInfo): PeerInfo
}

export interface KadContact {
  id: Uint8Array
  multiaddrs: Uint8Array[]
}

export interface KadMessage {
  type: MessageType
  key?: Uint8Array
  record?: Uint8Array
  closer: KadContact[]
  providers: KadContact[]
}

/** Fails at set-up, and not in the middle of a cycle, if a release of kad-dht has moved these. */
export function internalsOf(dht: KadDHT): KadInternals {
  const found = dht as Partial<KadInternals> | undefined
  if (
    found?.components === undefined ||
    typeof found.protocol !== 'string' ||
    typeof found.peerInfoMapper !== 'function' ||
    typeof found.routingTable?.closestPeers !== 'function' ||
    typeof found.providers?.getProviders !== 'function'
  ) {
    throw new TypeError("The node's dht service must come from @libp2p/kad-dht 16.4.5")
  }
  return found as KadInternals
}

/** Those in the routing table: all, or `count` from a random part of it. */
export function knownServers({ routingTable }: KadInternals, count = routingTable.size): PeerId[] {
  return count === 0 ? [] : routingTable.closestPeers(randomBytes(32), { count })
}

export interface Reserved {
  relay: PeerId
  details: { reservation: { addrs: Uint8Array[] } }
}

/** The class of @libp2p/circuit-relay-v2's transport. */
export interface RelayTransport extends Transport {
  /** Renews each reservation, and drops it when its connection closes. */
  reservationStore: TypedEventTarget<{ 'relay:removed': CustomEvent<Reserved> }> & {
    addRelay(relay: PeerId, type: 'configured'): Promise<Reserved>
    hasReservation(relay: PeerId): boolean
    readonly reserveQueue: { clear(): void }
  }
}

/**
 * Until the abort. After each success the store empties its queue, to end a search for relays, and so
 * drops a renewal that waits there. A search's leftovers refuse themselves when their turn comes.
 */
export function keepQueuedRenewals(
  { reservationStore }: RelayTransport,
  signal: AbortSignal,
): void {
  const queue = reservationStore.reserveQueue
  const { clear } = queue
  queue.clear = () => {}
  signal.addEventListener('abort', () => Object.assign(queue, { clear }))
}

/** The class of @libp2p/circuit-relay-v2's server. */
interface RelayServer {
  handleConnect(hop: { stream: { unwrap(): Stream } }, options: AbortOptions): Promise<void>
  stopHop(stop: object, options: AbortOptions): Promise<Stream | undefined>
}

/** Tells of the two streams that the relay has joined for each relayed connection. */
export function onCircuit(
  service: CircuitRelayService,
  listener: (dialler: Stream, dialled: Stream) => void,
): void {
  const relay = service as unknown as RelayServer
  const { handleConnect } = relay
  relay.handleConnect = async (hop, options) => {
    let dialled: Stream | undefined
    const stopHop: RelayServer['stopHop'] = async (...args) =>
      (dialled = await relay.stopHop(...args))
    await handleConnect.call(Object.create(relay, { stopHop: { value: stopHop } }), hop, options)
    if (dialled !== undefined) listener(hop.stream.unwrap(), dialled)
  }
}

/** libp2p's upgrader, as it would be with these encrypters. */
export function withEncrypters(
  upgrader: Upgrader,
  encrypters: Map<string, ConnectionEncrypter>,
): Upgrader {
  return Object.create(upgrader, { connectionEncrypters: { value: encrypters } })
}

/** The class of @libp2p/dcutr, which publishes no interface. */
export interface Dcutr {
  upgradeInbound(relayed: Connection): Promise<void>
  handleIncomingUpgrade(stream: Stream, relayed: Connection): Promise<void>
}

/** The socket under a connection of @libp2p/tcp. A relayed connection has none. */
export function socketOf(connection: MessageStream): Socket | undefined {
  return (connection as { socket?: Socket }).socket
}

/** Whether it works only on a connection that has a socket. */
export function needsSocket(encrypter: ConnectionEncrypter): boolean {
  return 'needsSocket' in encrypter
}

/** The class of @libp2p/tcp's connections. */
export interface TcpConnection extends Omit<AbstractMultiaddrConnection, 'readBuffer'> {
  readonly socket: Socket
  readonly readBuffer: Uint8ArrayList
}

/** Has it send each message to `socket` in one write. As shipped it makes one for each piece. */
export function writeThrough(connection: MessageStream, socket: Socket): void {
  ;(connection as TcpConnection).sendData = (data) => {
    let canSendMore = true
    socket.cork()
    for (const piece of data) canSendMore = socket.write(piece)
    socket.uncork()
    return { sentBytes: data.byteLength, canSendMore }
  }
}

/** What libp2p hands to a service. */
export interface NodeComponents
  extends Omit<CircuitRelayTransportComponents, 'metrics'>,
    Omit<IdentifyPushComponents, 'metrics'> {
  datastore: Datastore
  peerRouting: PeerRouting
}

type Overrides = { [Name in keyof NodeComponents]?: Partial<NodeComponents[Name]> }

/** The components as one stock module is to see them. This is how its behaviour is changed. */
export function withOverrides(components: NodeComponents, overrides: Overrides): NodeComponents {
  return new Proxy(components, {
    get: (real, name: keyof NodeComponents) => overrides[name] ?? real[name],
  })
}

/** The node's service or transport that has this name or capability. */
export function sibling<Service>(components: object, name: string): Service | undefined {
  const all = Object.values((components as { components: object }).components)
  return all.find(
    (each) => each?.[Symbol.toStringTag] === name || each?.[serviceCapabilities]?.includes(name),
  )
}

export function kadDhtOf(components: object): KadInternals | undefined {
  const dht = sibling<KadDHT>(components, '@libp2p/kad-dht')
  return dht && internalsOf(dht)
}

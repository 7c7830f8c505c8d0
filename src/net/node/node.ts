import { identify } from '@libp2p/identify'
import type { Libp2p, PrivateKey, ServiceMap } from '@libp2p/interface'
import {
  type KadDHT,
  type KadDHTInit,
  kadDHT,
  passthroughMapper,
  removePrivateAddressesMapper,
} from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import { ping } from '@libp2p/ping'
import { isPrivate } from '@libp2p/utils'
import type { Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p, type Libp2pOptions, type ServiceFactoryMap } from 'libp2p'
import type { Lifetime } from '../../runtime/lifetime.js'
import { isOnThisMachine, peerIdOf, peerIdsIn } from '../addresses.js'
import { clientOf } from '../dht/client.js'
import { type Group, groupGate } from '../group.js'
import { trustedListeners } from '../nat/hub-relay.js'
import { type Reachability, type ReachabilityInit, reachability } from '../nat/reachability.js'
import { tlsOnSockets } from '../tls/encrypter.js'
import { type BeforeListen, baseNodeOptions, requireWithResolvers } from './base-options.js'
import { Membership, type PeerEvent } from './membership.js'
import type { NetworkChoice } from './network.js'

export type DhtNode<Extra extends ServiceMap = ServiceMap> = Libp2p<
  { dht: KadDHT; reachability: Reachability; group: Group } & Extra
>

/** Who a node is, and where it is found. */
export interface Endpoint {
  privateKey?: PrivateKey
  /** With none, the node only dials. */
  listen?: readonly Multiaddr[]
  beforeListen?: BeforeListen
  /** Told to peers in place of the addresses that the node listens on. */
  announce?: readonly Multiaddr[]
}

interface NodeInit
  extends Endpoint,
    Pick<Libp2pOptions, 'connectionGater' | 'peerStore' | 'streamMuxers'> {
  /** With one, only peers that prove that they have it are connected. */
  secret: string | undefined
  /** The ids of those that are dialled all the same. */
  openPeers?: string[]
  /** It dials nothing beyond this machine. */
  isConfined: boolean
  maxConnections?: number
  dht: KadDHTInit
  services: Libp2pOptions['services']
}

/** Makes the node of every command, a hub's too. It has not started yet. */
export async function createNode<Node extends Libp2p>(init: NodeInit): Promise<Node> {
  const { privateKey, listen = [], announce = [], isConfined, maxConnections, peerStore } = init
  requireWithResolvers()
  const base = baseNodeOptions(init.beforeListen)
  const node = await createLibp2p({
    ...base,
    start: false,
    privateKey,
    peerStore,
    streamMuxers: init.streamMuxers ?? base.streamMuxers,
    addresses: { listen: listen.map(String), announce: announce.map(String) },
    // A peer on loopback may name peers elsewhere, and even looking up a name would leave.
    connectionGater: {
      ...init.connectionGater,
      denyDialMultiaddr: (address) => isConfined && !isOnThisMachine(address),
    },
    connectionManager: {
      ...base.connectionManager,
      ...(maxConnections && { maxConnections }),
      ...(isConfined && { resolvers: {} }),
    },
    services: {
      tls: tlsOnSockets,
      group: groupGate(init.secret, init.openPeers),
      identify: identify(),
      ping: ping(),
      dht: kadDHT({ peerInfoMapper: passthroughMapper, ...init.dht }),
      ...init.services,
    },
  })
  return node as unknown as Node
}

export interface NodeOptions<Extra extends ServiceMap = ServiceMap>
  extends Endpoint,
    Pick<ReachabilityInit, 'datastore' | 'listenForHub'> {
  /** The user chose them, so a public one is announced before any peer has tested it. */
  trustsListeners?: boolean
  /** An address that the user named besides the network's. */
  origin?: Multiaddr
  /** The secret is the node's own, so its origin is dialled with no proof. */
  isOriginOpen?: boolean
  /** For a command that ends. It is told when the named peers are not in its group. */
  onShutOut?(error: Error): void
  services?: ServiceFactoryMap<Extra>
}

/** Starts a DHT client, which stops with `life`. It dials nobody until it is told to join. */
export async function startNode<Extra extends ServiceMap>(
  network: NetworkChoice,
  life: Pick<Lifetime<PeerEvent>, 'signal' | 'emit' | 'defer'>,
  options: NodeOptions<Extra> = {},
): Promise<{ node: DhtNode<Extra>; membership: Membership }> {
  const { listen = [], origin, datastore, listenForHub } = options
  const peerIds = network.peers.map(peerIdOf).sort()
  const isPublic = network.kind === 'public'
  const isNearby = (peer: Multiaddr): boolean => isOnThisMachine(peer) || isPrivate(peer)
  const needsPublicAddress = isPublic && !network.peers.some(isNearby)
  let onJoin = (): void => {}
  const node = await createNode<DhtNode<Extra>>({
    ...options,
    secret: network.secret,
    openPeers: origin && options.isOriginOpen ? peerIdsIn(origin) : [],
    isConfined: isConfined(network, origin ? [...listen, origin] : listen),
    dht: {
      protocol: network.protocol,
      clientMode: true,
      ...(needsPublicAddress && { peerInfoMapper: removePrivateAddressesMapper }),
      // kad-dht's lookups wait for its first self-query, which by default waits a second.
      initialQuerySelfInterval: 0,
    },
    services: {
      reachability: reachability({
        datastore,
        listenForHub,
        joining: new Promise<void>((resolve) => {
          onJoin = resolve
        }),
        dialOnly: listen.length === 0,
        // Outside the public DHT, naming a hub is the consent to be reached through it.
        hubs: isPublic ? undefined : peerIds.map((id) => peerIdFromString(id)),
        networkName: isPublic ? '' : peerIds.join(' '),
      }),
      ...(options.trustsListeners && { trustedListeners }),
      ...(options.services as Libp2pOptions['services']),
    },
  })
  // Made now, so that it hears of the first server.
  clientOf(node.services.dht)
  await node.start()
  life.defer(() => node.stop())
  const { onShutOut } = options
  const membership = new Membership(node, network, life, { onJoin, origin, onShutOut })
  return { node, membership }
}

/** Whether the user named nothing beyond this machine. */
export function isConfined(network: NetworkChoice, listen: readonly Multiaddr[]): boolean {
  return network.kind !== 'public' && [...network.peers, ...listen].every(isOnThisMachine)
}

import { identify } from '@libp2p/identify'
import type { Libp2p, PrivateKey, ServiceMap } from '@libp2p/interface'
import {
  type KadDHT,
  kadDHT,
  passthroughMapper,
  removePrivateAddressesMapper,
} from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import { ping } from '@libp2p/ping'
import { isPrivate } from '@libp2p/utils'
import type { Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p, type ServiceFactoryMap } from 'libp2p'
import { type Reachability, type ReachabilityInit, reachability } from '../nat/reachability.js'
import { trustedListeners } from '../nat/trusted-listeners.js'
import { isOnThisMachine, peerIdOf } from './addresses.js'
import { baseNodeOptions } from './base-options.js'
import type { BeforeListen } from './before-listen.js'
import type { NetworkChoice } from './network.js'

export type DhtNode<Extra extends ServiceMap = ServiceMap> = Libp2p<
  { dht: KadDHT; reachability: Reachability } & Extra
>

interface DhtNodeOptions<Extra extends ServiceMap> {
  privateKey?: PrivateKey
  /** With none, the node only dials. */
  listen?: readonly Multiaddr[]
  beforeListen?: BeforeListen
  /** The user chose them, so a public one is announced before any peer has tested it. */
  trustsListeners?: boolean
  /** Told to peers in place of the addresses that the node listens on. */
  announce?: readonly Multiaddr[]
  /** An address that the user named besides the network's. */
  origin?: Multiaddr
  reachability?: Pick<ReachabilityInit, 'datastore' | 'joining' | 'listenForHub'>
  services?: ServiceFactoryMap<Extra>
}

/** Whether the user named nothing beyond this machine. */
export function isConfined(network: NetworkChoice, listen: readonly Multiaddr[]): boolean {
  return network.kind !== 'public' && [...network.peers, ...listen].every(isOnThisMachine)
}

/** Whether private addresses are useless to the other nodes. */
function needsPublicAddress(network: NetworkChoice): boolean {
  const isNearby = (peer: Multiaddr): boolean => isOnThisMachine(peer) || isPrivate(peer)
  return network.kind === 'public' && !network.peers.some(isNearby)
}

/** Starts a DHT client. It dials nobody until it is told to join. */
export async function startDhtNode<Extra extends ServiceMap>(
  network: NetworkChoice,
  options: DhtNodeOptions<Extra> = {},
): Promise<DhtNode<Extra>> {
  const { privateKey, listen = [], announce = [], trustsListeners, services } = options
  const peerIds = network.peers.map(peerIdOf).sort()
  const confined = isConfined(network, options.origin ? [...listen, options.origin] : listen)
  const base = baseNodeOptions(options.beforeListen)
  const node = await createLibp2p({
    ...base,
    privateKey,
    addresses: { listen: listen.map(String), announce: announce.map(String) },
    connectionGater: {
      // A peer on loopback may name peers elsewhere, and even looking up a name would leave.
      denyDialMultiaddr: (address) => confined && !isOnThisMachine(address),
    },
    ...(confined && {
      connectionManager: { ...base.connectionManager, resolvers: {} },
    }),
    services: {
      identify: identify(),
      ping: ping(),
      dht: kadDHT({
        protocol: network.protocol,
        clientMode: true,
        peerInfoMapper: needsPublicAddress(network)
          ? removePrivateAddressesMapper
          : passthroughMapper,
        // Every lookup waits for the first self-query, which by default waits a second.
        initialQuerySelfInterval: 0,
      }),
      reachability: reachability({
        ...options.reachability,
        dialOnly: listen.length === 0,
        // Outside the public DHT, naming a hub is the consent to be reached through it.
        hubs: network.kind === 'public' ? undefined : peerIds.map((id) => peerIdFromString(id)),
        networkName: network.kind === 'public' ? '' : peerIds.join(' '),
      }),
      ...(trustsListeners && { trustedListeners }),
      ...services,
    },
  })
  return node as unknown as DhtNode<Extra>
}

import { identify } from '@libp2p/identify'
import type { Libp2p, PrivateKey, ServiceMap } from '@libp2p/interface'
import {
  type KadDHT,
  kadDHT,
  passthroughMapper,
  removePrivateAddressesMapper,
} from '@libp2p/kad-dht'
import { ping } from '@libp2p/ping'
import { isPrivate } from '@libp2p/utils'
import type { Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p, type ServiceFactoryMap } from 'libp2p'
import type { NodeComponents } from '../reachability/components.js'
import { trustListeners } from '../reachability/trusted-listeners.js'
import { isOnThisMachine } from './addresses.js'
import { baseNodeOptions } from './base-options.js'
import type { NetworkChoice } from './network.js'

export type DhtNode<Extra extends ServiceMap = ServiceMap> = Libp2p<{ dht: KadDHT } & Extra>

interface DhtNodeOptions<Extra extends ServiceMap> {
  privateKey?: PrivateKey
  listen?: readonly Multiaddr[]
  /** Told to peers in place of the addresses that the node listens on. */
  announce?: readonly Multiaddr[]
  services?: ServiceFactoryMap<Extra>
}

/** Whether the user named nothing beyond this machine. */
export function isConfined(network: NetworkChoice, listen: readonly Multiaddr[]): boolean {
  return network.kind !== 'public' && [...network.peers, ...listen].every(isOnThisMachine)
}

/** Whether private addresses are useless to the other nodes. */
export function needsPublicAddress(network: NetworkChoice): boolean {
  const isNearby = (peer: Multiaddr): boolean => isOnThisMachine(peer) || isPrivate(peer)
  return network.kind === 'public' && !network.peers.some(isNearby)
}

/** Starts a DHT client. It dials nobody until it is told to join. */
export async function startDhtNode<Extra extends ServiceMap>(
  network: NetworkChoice,
  { privateKey, listen = [], announce = [], services }: DhtNodeOptions<Extra> = {},
): Promise<DhtNode<Extra>> {
  const confined = isConfined(network, listen)
  const node = await createLibp2p({
    ...baseNodeOptions(),
    privateKey,
    addresses: { listen: listen.map(String), announce: announce.map(String) },
    connectionGater: {
      // A peer on loopback may name peers elsewhere, and even looking up a name would leave.
      denyDialMultiaddr: (address) => confined && !isOnThisMachine(address),
    },
    ...(confined && {
      connectionManager: { ...baseNodeOptions().connectionManager, resolvers: {} },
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
      trustedListeners(components) {
        trustListeners(components as unknown as NodeComponents)
        return {}
      },
      ...services,
    },
  })
  return node as unknown as DhtNode<Extra>
}

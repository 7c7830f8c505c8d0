import { identify, identifyPush } from '@libp2p/identify'
import type { Libp2p, PrivateKey } from '@libp2p/interface'
import { type KadDHT, kadDHT, passthroughMapper } from '@libp2p/kad-dht'
import { ping } from '@libp2p/ping'
import type { Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { internalsOf } from '../../net/dht/internals.js'
import { hostsAtLimit } from '../../net/nat/addresses.js'
import { type HubRelay, hubRelay, DEFAULT_LIMITS as RELAY_LIMITS } from '../../net/nat/hub.js'
import { isOnThisMachine } from '../../net/node/addresses.js'
import { baseNodeOptions } from '../../net/node/base-options.js'
import type { BeforeListen } from '../../net/node/before-listen.js'
import { quotaHostOf } from './limits.js'
import type { HubLimits } from './types.js'

export type HubNode = Libp2p<{ dht: KadDHT; hub: HubRelay }>

interface HubNodeInit {
  privateKey: PrivateKey
  listen: Multiaddr[]
  beforeListen: BeforeListen
  announce: Multiaddr[]
  protocol: string
  limits: HubLimits
}

/** A DHT server, relay and AutoNAT server that has not started yet. */
export async function createHubNode(init: HubNodeInit): Promise<HubNode> {
  const { privateKey, listen, announce, protocol, limits } = init
  const relayLimits = Object.entries(limits).filter(([name]) => name in RELAY_LIMITS)
  const base = baseNodeOptions(init.beforeListen)
  const isConfined = [...listen, ...announce].every(isOnThisMachine)
  const node: HubNode = await createLibp2p({
    ...base,
    start: false,
    privateKey,
    addresses: { listen: listen.map(String), announce: announce.map(String) },
    connectionManager: {
      ...base.connectionManager,
      maxConnections: limits.connections,
      ...(isConfined && { resolvers: {} }),
    },
    connectionGater: {
      denyDialMultiaddr: (address) => isConfined && !isOnThisMachine(address),
      // After the handshake, or all that dial at the same moment would count as the first.
      denyInboundUpgradedConnection: (_, { remoteAddr }): boolean =>
        fullHostsOf(node, limits).includes(quotaHostOf(remoteAddr)),
    },
    // By default an address goes an hour after it was first seen, though its peer is still here.
    peerStore: { maxAddressAge: Infinity },
    services: {
      identify: identify(),
      identifyPush: identifyPush(),
      ping: ping(),
      dht: kadDHT({ protocol, clientMode: false, peerInfoMapper: passthroughMapper }),
      hub: hubRelay(Object.fromEntries(relayLimits)),
    },
  })
  return node
}

/** Those that may open no more connections. */
export function fullHostsOf(node: HubNode, { connectionsPerHost }: HubLimits): string[] {
  const hosts = node
    .getConnections()
    .filter(({ direction }) => direction === 'inbound')
    .map(({ remoteAddr }) => quotaHostOf(remoteAddr))
  return hostsAtLimit(hosts, connectionsPerHost)
}

/** Keeps the peer store to those that are connected, and the servers in the routing table. */
export async function forgetVisitors(node: HubNode): Promise<void> {
  const { routingTable } = internalsOf(node.services.dht)
  const servers = routingTable.closestPeers(new Uint8Array(32), { count: routingTable.size || 1 })
  const kept = new Set(servers.map(String))
  for (const { id } of await node.peerStore.all()) {
    if (!kept.has(`${id}`) && node.getConnections(id).length === 0) await node.peerStore.delete(id)
  }
}

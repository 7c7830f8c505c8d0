import { identifyPush } from '@libp2p/identify'
import type { Libp2p } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { yamux } from '@libp2p/yamux'
import { hostsAtLimit, isOnThisMachine } from '../../net/addresses.js'
import type { Group } from '../../net/group.js'
import { internalsOf, knownServers } from '../../net/internals.js'
import { type HubRelay, hubRelay, DEFAULT_LIMITS as RELAY_LIMITS } from '../../net/nat/hub-relay.js'
import { createNode, type Endpoint } from '../../net/node/node.js'
import { quotaHostOf } from './limits.js'
import type { HubLimits } from './types.js'

/** yamux's own bounds. */
const [LEAST_WINDOW_BYTES, MOST_WINDOW_BYTES] = [256 << 10, 16 << 20]
/** A relayed connection can fill the limit over a round trip of this long. */
const WINDOW_SECONDS = 0.2

export type HubNode = Libp2p<{ dht: KadDHT; hub: HubRelay; group: Group }>

/** A DHT server, relay and AutoNAT server that has not started yet. */
export async function createHubNode(
  init: Required<Endpoint> & { protocol: string; limits: HubLimits; secret: string | undefined },
): Promise<HubNode> {
  const { listen, announce, protocol, limits } = init
  const relayLimits = Object.entries(limits).filter(([name]) => name in RELAY_LIMITS)
  // The relay passes on a stream's whole window at once, so that is the size of its bursts.
  const window = Math.ceil(limits.relayBytesPerSecond * WINDOW_SECONDS)
  const maxStreamWindowSize = Math.min(Math.max(window, LEAST_WINDOW_BYTES), MOST_WINDOW_BYTES)
  const node: HubNode = await createNode({
    ...init,
    isConfined: [...listen, ...announce].every(isOnThisMachine),
    streamMuxers: [yamux({ streamOptions: { maxStreamWindowSize } })],
    maxConnections: limits.connections,
    connectionGater: {
      // After the handshake, or all that dial at the same moment would count as the first.
      denyInboundUpgradedConnection: (_, { remoteAddr }): boolean =>
        fullHostsOf(node, limits).includes(quotaHostOf(remoteAddr)),
    },
    // By default an address goes an hour after it was first seen, though its peer is still here.
    peerStore: { maxAddressAge: Infinity },
    dht: { protocol, clientMode: false },
    services: { identifyPush: identifyPush(), hub: hubRelay(Object.fromEntries(relayLimits)) },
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
  const kept = new Set(knownServers(internalsOf(node.services.dht)).map(String))
  for (const { id } of await node.peerStore.all()) {
    if (!kept.has(`${id}`) && node.getConnections(id).length === 0) await node.peerStore.delete(id)
  }
}

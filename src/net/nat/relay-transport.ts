import { circuitRelayTransport } from '@libp2p/circuit-relay-v2'
import type { PeerId, Transport, TypedEventTarget } from '@libp2p/interface'
import { type NodeComponents, sibling, withOverrides } from './components.js'

export interface Reserved {
  relay: PeerId
  details: { reservation: { addrs: Uint8Array[] } }
}

/** What softstate uses of the transport's class beyond its published interface. */
export interface RelayTransport extends Transport {
  /** Renews each reservation, and drops it when its connection closes. */
  reservationStore: TypedEventTarget<{ 'relay:removed': CustomEvent<Reserved> }> & {
    addRelay(relay: PeerId, type: 'configured'): Promise<Reserved>
    hasReservation(relay: PeerId): boolean
  }
}

/** The node's relay transport, which is added if it has none. An added one is ours to start. */
export function relayTransportOf(components: NodeComponents): {
  transport: RelayTransport
  isAdded: boolean
} {
  const found = sibling<RelayTransport>(components, '@libp2p/circuit-relay-v2-transport')
  const transport = found ?? obedientTransport(components)
  if (typeof transport.reservationStore?.addRelay !== 'function') {
    throw new TypeError("The node's relay transport must come from @libp2p/circuit-relay-v2 4")
  }
  if (found === undefined) components.transportManager.add(transport)
  return { transport, isAdded: found === undefined }
}

/** One that looks for no relay, and takes connections only from those that it was told to use. */
function obedientTransport(components: NodeComponents): RelayTransport {
  const seenAlready = { has: () => true, add() {}, remove() {} }
  const transport = circuitRelayTransport({ discoveryFilter: seenAlready })(
    withOverrides(components, {
      transportManager: { listen: async () => {} },
      connectionGater: {
        denyInboundRelayedConnection: async (relay, peer) =>
          !transport.reservationStore.hasReservation(relay) ||
          (await components.connectionGater.denyInboundRelayedConnection?.(relay, peer)) === true,
      },
    }),
  ) as RelayTransport
  return transport
}

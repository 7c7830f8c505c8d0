import type {
  ComponentLogger,
  ConnectionGater,
  Libp2pEvents,
  NodeInfo,
  PeerId,
  PeerRouting,
  PeerStore,
  PrivateKey,
  TypedEventTarget,
  Upgrader,
} from '@libp2p/interface'
import { serviceCapabilities } from '@libp2p/interface'
import type {
  AddressManager,
  ConnectionManager,
  RandomWalk,
  Registrar,
  TransportManager,
} from '@libp2p/interface-internal'
import type { Datastore } from 'interface-datastore'

/** What libp2p hands to a service. */
export interface NodeComponents {
  peerId: PeerId
  nodeInfo: NodeInfo
  privateKey: PrivateKey
  addressManager: AddressManager
  connectionGater: ConnectionGater
  connectionManager: ConnectionManager
  datastore: Datastore
  events: TypedEventTarget<Libp2pEvents>
  logger: ComponentLogger
  peerRouting: PeerRouting
  peerStore: PeerStore
  randomWalk: RandomWalk
  registrar: Registrar
  transportManager: TransportManager
  upgrader: Upgrader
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

import type { AbortOptions, PeerId, PeerInfo, Startable, TypedEventTarget } from '@libp2p/interface'
import type { KadDHT, KadDHTComponents } from '@libp2p/kad-dht'
import type { CID } from 'multiformats/cid'

/** Everything that softstate uses of kad-dht's class beyond its published interface. */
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
  peerInfoMapper(peer: PeerInfo): PeerInfo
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

import {
  InvalidPeerIdError,
  type PeerId,
  type PeerInfo,
  type Stream,
  setMaxListeners,
} from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { withoutPeerId } from '../addresses.js'
import type { KadInternals } from '../internals.js'

/** Opens a DHT stream to a peer, on an open connection or else at the given addresses. */
export async function openDhtStream(
  dht: KadInternals,
  peer: PeerInfo,
  signal: AbortSignal,
): Promise<Stream> {
  const { connectionManager } = dht.components
  setMaxListeners(Infinity, signal)
  const connection =
    connectionManager
      .getConnections(peer.id)
      .find(({ status, limits }) => status === 'open' && limits === undefined) ??
    (await connectionManager.openConnection(dialTarget(peer), { signal }))
  if (!connection.remotePeer.equals(peer.id)) {
    throw new InvalidPeerIdError(`Dialled ${peer.id} and reached ${connection.remotePeer}`)
  }
  return connection.newStream(dht.protocol, { signal })
}

function dialTarget({ id, multiaddrs }: PeerInfo): PeerId | Multiaddr[] {
  if (multiaddrs.length === 0) return id
  return multiaddrs.map((address) => withoutPeerId(address).encapsulate(`/p2p/${id}`))
}

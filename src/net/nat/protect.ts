import type { PeerId } from '@libp2p/interface'
import type { NodeComponents } from './components.js'

const VALUE = 50
const LIFETIME_MS = 30 * 60_000

/** Makes the peer's connections the last that libp2p closes, and ones that announcing leaves open. */
export async function protect({ peerStore }: NodeComponents, peer: PeerId): Promise<void> {
  await peerStore.merge(peer, {
    tags: { 'softstate-reachability': { value: VALUE, ttl: LIFETIME_MS } },
  })
}

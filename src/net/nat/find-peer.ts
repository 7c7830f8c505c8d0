import type { PeerId, PeerInfo } from '@libp2p/interface'
import type { KadInternals } from '../internals.js'
import { type NodeComponents, sibling } from './components.js'

const CHECK_INTERVAL_MS = 250
/** Two seconds: a server that has just been dialled enters the routing table within them. */
const MOST_IDLE_CHECKS = 8

/**
 * Looks up a peer's present addresses. kad-dht would hold the lookup until it knows a server, so this
 * gives up once the node knows none and is dialling nobody.
 */
export async function findPeer(
  components: NodeComponents,
  id: PeerId,
  signal: AbortSignal,
): Promise<PeerInfo> {
  const dht = sibling<Partial<KadInternals>>(components, '@libp2p/kad-dht')
  const alone = new AbortController()
  let idleChecks = 0
  const timer = setInterval(() => {
    const hasNoServer = dht?.routingTable?.size === 0
    const isIdle = hasNoServer && components.connectionManager.getDialQueue().length === 0
    idleChecks = isIdle ? idleChecks + 1 : 0
    if (idleChecks === MOST_IDLE_CHECKS) alone.abort()
  }, CHECK_INTERVAL_MS)
  const options = { signal: AbortSignal.any([signal, alone.signal]), useCache: false }
  return components.peerRouting.findPeer(id, options).finally(() => clearInterval(timer))
}

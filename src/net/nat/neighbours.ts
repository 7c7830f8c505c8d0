import type { PeerInfo } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { withDeadline } from '@softstate/core/internal'
import { Chore } from './chore.js'
import type { Context } from './context.js'
import { protect } from './protect.js'

/** Go servers forget a peer's addresses 15 minutes after it has disconnected. */
const VISIT_INTERVAL_MS = 5 * 60_000
const FIRST_INTERVAL_MS = 10_000
const LOOKUP_TIMEOUT_MS = 60_000

export type Dht = KadDHT & { protocol: string }

/**
 * A stranger who knows only the node's peer id asks the servers closest to that id. This stays
 * connected to them, so that they know the node's present addresses.
 */
export function stayFindable(context: Context, dht: Dht): void {
  const { components, contacts, signal } = context
  let intervalMs = FIRST_INTERVAL_MS
  let isFirstPass = true
  new Chore(context, async () => {
    const isConnected = (): true | undefined =>
      contacts.dialled(dht.protocol).length > 0 || undefined
    if (!isConnected()) intervalMs = FIRST_INTERVAL_MS
    await contacts.until(isConnected, signal)
    if (isFirstPass) {
      // kad-dht makes this very lookup when it meets its first peer.
      isFirstPass = false
      return intervalMs
    }
    const neighbours = await meetClosest(context, dht, components.peerId.toMultihash().bytes)
    await Promise.all(neighbours.map(({ id }) => protect(components, id)))
    // The first lookups start from a thin routing table.
    intervalMs = Math.min(3 * intervalMs, VISIT_INTERVAL_MS)
    return intervalMs
  })
}

/** Looks up the servers closest to a key, and connects to those that it can. */
export function meetClosest(
  { components, signal: stopped }: Context,
  dht: Dht,
  key: Uint8Array,
): Promise<PeerInfo[]> {
  const deadline = { signal: stopped, timeoutMs: LOOKUP_TIMEOUT_MS, what: 'The lookup' }
  return withDeadline(deadline, async (signal) => {
    const closest: PeerInfo[] = []
    for await (const event of dht.getClosestPeers(key, { signal })) {
      if (event.name === 'FINAL_PEER') closest.push(event.peer)
    }
    await Promise.allSettled(
      closest.map(({ id }) => components.connectionManager.openConnection(id)),
    )
    return closest
  })
}

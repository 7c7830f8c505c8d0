import type { PeerInfo } from '@libp2p/interface'
import type { KadInternals } from '../internals.js'
import { DhtStream, isOversized } from './dht-stream.js'
import { openDhtStream } from './dialer.js'
import { getProvidersRequest, listingOf, MAX_PROVIDERS_REPLY_BYTES } from './messages.js'

/**
 * Whether a stranger who asks `server` for the providers of `key` hears of this node. It asks on a
 * stream of its own, with no record before the question. A list so long that it may have been cut
 * counts as a yes, since sending the record again would not change it.
 */
export async function listsThisNode(
  dht: KadInternals,
  server: PeerInfo,
  key: Uint8Array,
  signal: AbortSignal,
): Promise<boolean> {
  const stream = new DhtStream(await openDhtStream(dht, server, signal), MAX_PROVIDERS_REPLY_BYTES)
  try {
    const reply = await stream.ask(getProvidersRequest(key), signal)
    const self = dht.components.peerId.toMultihash().bytes
    // A js server resets the stream when it has forgotten a provider's addresses.
    return reply !== undefined && listingOf(reply, key, self) !== 'missing'
  } catch (error) {
    if (isOversized(error)) return true
    throw error
  } finally {
    stream.close()
  }
}

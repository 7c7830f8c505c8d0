import type { PeerInfo } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import type { CID } from 'multiformats/cid'

/** Runs one DHT lookup, and yields each provider once. */
export async function* providersOf(
  dht: KadDHT,
  cid: CID,
  signal: AbortSignal,
): AsyncGenerator<PeerInfo> {
  for await (const event of dht.findProviders(cid, { signal })) {
    if (event.name === 'PROVIDER') yield* event.providers
  }
}

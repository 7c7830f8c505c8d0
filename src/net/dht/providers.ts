import type { PeerId, PeerInfo } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import type { CID } from 'multiformats/cid'

/** One answer can name thousands of providers, and each lookup dials. */
const MOST_PEER_LOOKUPS = 20

interface ProviderLookup {
  signal: AbortSignal
  /** Once for each provider. One whose addresses cannot be found comes last, without any. */
  onProvider(provider: PeerInfo): void
}

/** Go servers forget a provider's addresses long before its record, so those are looked up too. */
export async function lookUpProviders(
  dht: KadDHT,
  cid: CID,
  { signal, onProvider }: ProviderLookup,
): Promise<void> {
  const reported = new Set<string>()
  const bare = new Map<string, PeerInfo>()
  const peerLookups: Promise<PeerInfo | undefined>[] = []
  const report = (provider: PeerInfo | undefined): undefined => {
    if (provider === undefined || reported.has(`${provider.id}`)) return
    reported.add(`${provider.id}`)
    onProvider(provider)
  }
  try {
    for await (const event of dht.findProviders(cid, { signal })) {
      // Not the PROVIDER events: they keep the first answer, though a later one may have addresses.
      for (const provider of event.name === 'PEER_RESPONSE' ? event.providers : []) {
        const id = `${provider.id}`
        if (provider.multiaddrs.length > 0) report(provider)
        if (reported.has(id) || bare.has(id)) continue
        bare.set(id, provider)
        if (bare.size > MOST_PEER_LOOKUPS) continue
        peerLookups.push(lookUpPeer(dht, provider.id, signal).then(report, () => undefined))
      }
    }
  } finally {
    await Promise.all(peerLookups)
    bare.forEach(report)
  }
}

async function lookUpPeer(
  dht: KadDHT,
  id: PeerId,
  signal: AbortSignal,
): Promise<PeerInfo | undefined> {
  for await (const event of dht.findPeer(id, { signal, useCache: false })) {
    if (event.name === 'FINAL_PEER' && event.peer.multiaddrs.length > 0) return event.peer
  }
  return undefined
}

import type { PeerId, PeerInfo } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import type { CID } from 'multiformats/cid'
import { clientOf } from './client.js'
import type { Peer, PeersReply } from './generated/dht.js'
import { FIND_NODE, GET_PROVIDERS, leadOf } from './messages.js'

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
  const client = clientOf(dht)
  const reported = new Set<string>()
  const bare = new Map<string, PeerInfo>()
  const peerLookups: Promise<unknown>[] = []
  let isOver = false

  function report(provider: PeerInfo): void {
    if (isOver || reported.has(`${provider.id}`)) return
    reported.add(`${provider.id}`)
    onProvider(provider)
  }

  function lookUpPeer(id: PeerId): Promise<unknown> {
    const onReply = ({ closer }: PeersReply): void => {
      const found = infoOf(closer).find((peer) => peer.id.equals(id) && peer.multiaddrs.length > 0)
      if (found !== undefined) report(found)
    }
    return client.walk(id.toMultihash().bytes, signal, { type: FIND_NODE, onReply }).catch(() => {})
  }

  function onReply({ providers }: PeersReply): void {
    for (const provider of infoOf(providers)) {
      const id = `${provider.id}`
      if (provider.multiaddrs.length > 0) report(provider)
      if (isOver || reported.has(id) || bare.has(id)) continue
      bare.set(id, provider)
      if (bare.size <= MOST_PEER_LOOKUPS) peerLookups.push(lookUpPeer(provider.id))
    }
  }

  try {
    await client.untilServerKnown(signal)
    await client.walk(cid.multihash.bytes, signal, { type: GET_PROVIDERS, onReply })
  } finally {
    await Promise.all(peerLookups)
    bare.forEach(report)
    isOver = true
  }
}

function infoOf(named: Peer[]): PeerInfo[] {
  const leads = named.flatMap((peer) => leadOf(peer) ?? [])
  return leads.map(({ id, addresses }) => ({ id, multiaddrs: addresses() }))
}

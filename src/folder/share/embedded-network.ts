import type { PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { CID } from 'multiformats/cid'
import type { DhtNode } from '../../libp2p/node/dht-node.js'
import { providersOf } from '../../libp2p/node/providers.js'
import { createTestnet } from '../../libp2p/testnet.js'

const SERVERS = 3
const LOOKUP_TIMEOUT_MS = 30_000

interface EmbeddedNetwork {
  addresses: Multiaddr[]
  join(node: DhtNode): Promise<void>
  /** Whether a node that only looks things up finds `provider` for `cid`. */
  finds(cid: CID, provider: PeerId): Promise<boolean>
  stop(): Promise<void>
}

export async function startEmbeddedNetwork(): Promise<EmbeddedNetwork> {
  const testnet = await createTestnet({ size: SERVERS })
  const seeker = await testnet.createNode({ addresses: { listen: [] } })
  return {
    addresses: testnet.addresses,
    join: (node) => testnet.join(node),
    async finds(cid, provider) {
      const signal = AbortSignal.timeout(LOOKUP_TIMEOUT_MS)
      for await (const { id } of providersOf(seeker.services.dht, cid, signal)) {
        if (id.equals(provider)) return true
      }
      return false
    },
    stop: () => testnet.stop(),
  }
}

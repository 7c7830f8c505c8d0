import type { PeerId, PeerInfo } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import type { CID } from 'multiformats/cid'
import type { Cleanups } from '../../common/cleanups.js'
import type { DhtNode } from '../../libp2p/node/dht-node.js'
import { lookUpProviders } from '../../libp2p/node/providers.js'
import { createTestnet } from '../../libp2p/testnet/index.js'

const SERVERS = 3
const LOOKUP_TIMEOUT_MS = 30_000

export interface EmbeddedNetwork {
  addresses: Multiaddr[]
  join(node: DhtNode): Promise<void>
  /** Whether a node that only looks things up finds `provider` for `cid`. */
  finds(cid: CID, provider: PeerId, signal: AbortSignal): Promise<boolean>
}

export async function startEmbeddedNetwork(
  owner: Pick<Cleanups, 'defer'>,
): Promise<EmbeddedNetwork> {
  const testnet = await createTestnet({ size: SERVERS })
  owner.defer(() => testnet.stop())
  const seeker = await testnet.createNode({ addresses: { listen: [] } })
  return {
    addresses: testnet.addresses,
    join: (node) => testnet.join(node),
    async finds(cid, provider, signal) {
      let isFound = false
      const onProvider = ({ id }: PeerInfo): void => {
        isFound ||= id.equals(provider)
      }
      await withDeadline({ timeoutMs: LOOKUP_TIMEOUT_MS, what: 'The lookup', signal }, (signal) =>
        lookUpProviders(seeker.services.dht, cid, { signal, onProvider }),
      ).catch(() => {})
      return isFound
    },
  }
}

import type { GossipSub } from '@libp2p/gossipsub'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { isPrivate } from '@libp2p/utils'
import type { Lifetime } from '../../common/lifetime.js'
import { isOnThisMachine } from '../../libp2p/node/addresses.js'
import { type DhtNode, needsPublicAddress, startDhtNode } from '../../libp2p/node/dht-node.js'
import { Membership } from '../../libp2p/node/membership.js'
import type { NetworkChoice } from '../../libp2p/node/network.js'
import { rootFeedService } from '../feed/topic.js'
import { loadIdentity } from '../state/identity.js'
import { choosePorts } from '../state/ports.js'
import { type EmbeddedNetwork, startEmbeddedNetwork } from './embedded-network.js'
import type { SharePlan } from './plan.js'
import type { ShareEvent } from './types.js'

export interface ShareNode {
  node: DhtNode<{ pubsub: GossipSub }>
  /** With the embedded servers, if any, as its peers. */
  network: NetworkChoice
  embedded: EmbeddedNetwork | undefined
  membership: Membership
  /** Until this is called, the node dials nobody. */
  join(): Promise<void>
}

/** Starts a node with the identity and ports of the last run. Hold the state folder first. */
export async function startShareNode(
  plan: Pick<SharePlan, 'stateDir' | 'network' | 'listen' | 'announce'>,
  life: Lifetime<ShareEvent>,
): Promise<ShareNode> {
  const privateKey = await loadIdentity(plan.stateDir)
  const listen = await choosePorts(plan.listen, plan.stateDir, (port, reason) =>
    life.emit({ type: 'port-lost', port, reason }),
  )
  const embedded = plan.network.kind === 'embedded' ? await startEmbeddedNetwork(life) : undefined
  const network = { ...plan.network, peers: embedded?.addresses ?? plan.network.peers }
  const services = { pubsub: rootFeedService(peerIdFromPrivateKey(privateKey)) }
  const node = await startDhtNode(network, {
    privateKey,
    listen,
    announce: plan.announce,
    services,
  })
  life.defer(() => node.stop())
  const membership = new Membership(node, network, life)

  async function join(): Promise<void> {
    const addresses = node.getMultiaddrs()
    if (addresses.every(isOnThisMachine) && !network.peers.every(isOnThisMachine)) {
      life.emit({ type: 'undialable', reason: 'loopback' })
    } else if (needsPublicAddress(network) && addresses.every(isPrivate)) {
      life.emit({ type: 'undialable', reason: 'no-public-address' })
    }
    await embedded?.join(node)
    membership.join()
  }
  return { node, network, embedded, membership, join }
}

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
import type { ShareEvent, Undialable } from './types.js'

interface ShareNode {
  node: DhtNode<{ pubsub: GossipSub }>
  /** With the embedded servers, if any, as its peers. */
  network: NetworkChoice
  embedded: EmbeddedNetwork | undefined
  membership: Membership
  undialable(): Undialable | undefined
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

  function undialable(): Undialable | undefined {
    const addresses = node.getMultiaddrs()
    if (addresses.every(isOnThisMachine) && !network.peers.every(isOnThisMachine)) return 'loopback'
    return needsPublicAddress(network) && addresses.every(isPrivate)
      ? 'no-public-address'
      : undefined
  }

  async function join(): Promise<void> {
    const reason = undialable()
    if (reason !== undefined) life.emit({ type: 'undialable', reason })
    await embedded?.join(node)
    membership.join()
  }
  return { node, network, embedded, membership, undialable, join }
}

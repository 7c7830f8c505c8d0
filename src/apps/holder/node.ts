import type { GossipSub } from '@libp2p/gossipsub'
import type { PrivateKey } from '@libp2p/interface'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import type { Datastore } from 'interface-datastore'
import type { Reachability } from '../../net/nat/reachability.js'
import type { Membership, PeerEvent } from '../../net/node/membership.js'
import type { NetworkChoice } from '../../net/node/network.js'
import { type DhtNode, isConfined, startNode } from '../../net/node/node.js'
import { createTestnet } from '../../net/testnet/index.js'
import { loadIdentity } from '../../runtime/identity.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { type PortLostEvent, Ports } from '../../runtime/ports.js'
import { rootFeedService } from '../feed/topic.js'
import type { SharePlan } from '../share/plan.js'
import type { ShareEvent } from '../share/types.js'

const EMBEDDED_SERVERS = 3
const ALL_INTERFACES = multiaddr('/ip4/0.0.0.0/tcp/0')

interface ShareNode {
  node: DhtNode<{ pubsub: GossipSub }>
  privateKey: PrivateKey
  /** With the embedded servers, if any, as its peers. */
  network: NetworkChoice
  membership: Membership
  /** Until this is called, the node dials nobody. */
  join(): Promise<void>
}

/** Starts a node with the identity and ports of the last run. Hold the state folder first. */
export async function startShareNode(
  plan: Pick<SharePlan, 'stateDir' | 'network' | 'listen' | 'isListenChosen' | 'announce'> & {
    origin?: Multiaddr
  },
  store: Datastore,
  life: Pick<Lifetime<PeerEvent | PortLostEvent>, 'emit' | 'defer' | 'signal'>,
): Promise<ShareNode> {
  const privateKey = await loadIdentity(plan.stateDir)
  const ports = new Ports(plan.stateDir, life)
  const listen = await ports.choose(plan.listen)
  const embedded =
    plan.network.kind === 'embedded' ? await createTestnet({ size: EMBEDDED_SERVERS }) : undefined
  life.defer(() => embedded?.stop())
  const network = { ...plan.network, peers: embedded?.addresses ?? plan.network.peers }
  const confined = isConfined(network, listen)
  const services = { pubsub: rootFeedService(peerIdFromPrivateKey(privateKey)) }
  const { node, membership } = await startNode(network, life, {
    privateKey,
    listen,
    beforeListen: ports.release,
    trustsListeners: plan.isListenChosen,
    announce: plan.announce,
    origin: plan.origin,
    // The embedded servers are new in each run, and not worth saving.
    datastore: embedded ? undefined : store,
    listenForHub: async () =>
      plan.isListenChosen || confined ? [] : (await ports.choose([ALL_INTERFACES])).map(String),
    services,
  })

  async function join(): Promise<void> {
    await embedded?.join(node)
    membership.join()
    if (!confined) await membership.untilDecided()
  }
  return { node, privateKey, network, membership, join }
}

/** Emits the verdict now, and whenever it or the addresses change. */
export function reportReachability(
  reachability: Reachability,
  {
    emit,
    signal,
  }: Pick<Lifetime<Extract<ShareEvent, { type: 'reachability' }>>, 'emit' | 'signal'>,
): void {
  let reported = ''
  function report(): void {
    const now = reachability.status()
    const news = `${now.kind} ${now.problem?.cause} ${now.addresses}`
    if (news !== reported) emit({ type: 'reachability', ...now })
    reported = news
  }
  report()
  reachability.addEventListener('change', report, { signal })
}

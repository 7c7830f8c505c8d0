import { setTimeout as sleep } from 'node:timers/promises'
import type { PrivateKey } from '@libp2p/interface'
import { multiaddr } from '@multiformats/multiaddr'
import type { Republisher } from '@softstate/core'
import type { Datastore } from 'interface-datastore'
import type { BlockSource } from '../../content/bitswap/requester.js'
import { serveBitswap } from '../../content/bitswap/responder.js'
import type { Fetcher } from '../../content/fetch/fetcher.js'
import { servePatches } from '../../content/patch/responder.js'
import type { BlockChange } from '../../content/unixfs/block.js'
import { isPassing, isShortage } from '../../files/io/faults.js'
import { farthestReachingFirst, isOnThisMachine } from '../../net/addresses.js'
import { requireWithResolvers } from '../../net/node/base-options.js'
import { type DhtNode, isConfined, startNode } from '../../net/node/node.js'
import { createTestnet } from '../../net/testnet/index.js'
import { loadSecret } from '../../runtime/group-key.js'
import { loadIdentity } from '../../runtime/identity.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Loop } from '../../runtime/loop.js'
import { Ports } from '../../runtime/ports.js'
import { withSecret } from '../../runtime/secret.js'
import { type Announced, BlockAnnouncements } from './announcing.js'
import type { HolderPlan } from './plan.js'
import type { HolderEvent, HolderStatus } from './types.js'
import { tidyVisitors } from './visitors.js'

const EMBEDDED_SERVERS = 3
const ALL_INTERFACES = multiaddr('/ip4/0.0.0.0/tcp/0')
const READ_AGAIN_MS = 100
const READ_ATTEMPTS = 3
/** Findability rests on time passing too, so it is read now and then besides at each change. */
const CHECK_MS = { findable: 10_000, otherwise: 1_000 }

type Life = Pick<Lifetime<HolderEvent>, 'signal' | 'emit' | 'defer'>

interface HolderInit {
  plan: HolderPlan
  /** Of the state folder, which the caller holds. */
  store: Datastore
  life: Life
  /** What peers are given. */
  served: BlockSource
  announced: Announced
  /** For a holder that also fetches blocks. */
  fetcher?: Fetcher
}

export interface Holder {
  node: DhtNode
  privateKey: PrivateKey
  republisher: Republisher
  /** Meets the network's servers while the caller still reads its blocks. It announces nothing. */
  joinEarly(): void
  /** Joins the network, and announces. Until this or `joinEarly` is called, the node dials nobody. */
  start(onReady: () => void): Promise<void>
  /** Call it when announced blocks come or go, or the root changes. */
  update(change: BlockChange): void
  status(): HolderStatus
}

/** A node that serves a source of blocks and keeps them findable, with the identity and ports of the last run. */
export async function openHolder(init: HolderInit): Promise<Holder> {
  const { plan, store, life, announced, fetcher } = init
  const { emit, signal } = life
  requireWithResolvers()
  // With no network and no group to join, the holder leads a group of its own, as a hub does.
  const isAlone = plan.network.kind === 'embedded' && plan.network.secret === undefined
  const isExposed = ![...plan.listen, ...plan.announce].every(isOnThisMachine)
  const secret = isAlone
    ? await loadSecret(plan.stateDir, { ...plan.access, isExposed }, emit)
    : plan.network.secret
  const privateKey = await loadIdentity(plan.stateDir)
  const ports = new Ports(plan.stateDir, life)
  const listen = await ports.choose(plan.listen)
  const embedded =
    plan.network.kind === 'embedded'
      ? await createTestnet({ size: EMBEDDED_SERVERS, secret })
      : undefined
  life.defer(() => embedded?.stop())
  const network = { ...plan.network, secret, peers: embedded?.addresses ?? plan.network.peers }
  const confined = isConfined(network, listen)
  const { node, membership } = await startNode(network, life, {
    privateKey,
    listen,
    beforeListen: ports.release,
    trustsListeners: plan.isListenChosen,
    announce: plan.announce,
    origin: plan.origin,
    isOriginOpen: isAlone,
    // The embedded servers are new in each run, and not worth saving.
    datastore: embedded ? undefined : store,
    listenForHub: async () =>
      plan.isListenChosen || confined ? [] : (await ports.choose([ALL_INTERFACES])).map(String),
  })
  const { reachability } = node.services
  const { servers } = membership
  const source = outlastingShortages(init.served, signal)
  const serving = await serveBitswap(node, source, { fetcher })
  await servePatches(node, source, serving.countSent)
  tidyVisitors(node, serving, signal)

  const announcements = new BlockAnnouncements({
    node,
    announced,
    store,
    plan,
    emit,
    onChange: () => checking?.wake(),
    onAnnounced(root) {
      emit({ type: 'announced', root: `${root}`, blocks: announced.blocks.size })
      reportFindability()
    },
  })
  life.defer(() => announcements.stop())
  const { republisher } = announcements.provider
  const reported: { findability?: string; reachability?: string; refusedBy?: string } = {}
  let checking: Loop | undefined
  let hasJoined = false
  let isReady = false

  function joinEarly(): void {
    // The embedded servers are no round trip away.
    if (embedded) return
    membership.join()
    announcements.provider.explore()
    hasJoined = true
  }

  async function start(onReady: () => void): Promise<void> {
    await embedded?.join(node)
    if (!hasJoined) membership.join()
    // The addresses that are worth printing come with the verdict on reachability.
    if (!confined) await membership.untilDecided()
    isReady = true
    announcements.start()
    onReady()
    reportReachability()
    reachability.addEventListener('change', reportReachability, { signal })
    checking = new Loop({ signal, unref: true }, () => {
      reportFindability()
      return reported.findability === `${announced.root}` ? CHECK_MS.findable : CHECK_MS.otherwise
    })
  }

  function reportReachability(): void {
    const now = reachability.status()
    const news = `${now.kind} ${now.problem?.cause} ${now.addresses}`
    if (news !== reported.reachability) emit({ type: 'reachability', ...now })
    reported.reachability = news
    checking?.wake()
  }

  /** Says when a root becomes findable, and when audits begin to fail or records to be refused. */
  function reportFindability(): void {
    const root = announced.root?.toString()
    const now = status()
    const { refusedBy } = now
    if (refusedBy && refusedBy !== reported.refusedBy)
      emit({ type: 'records-refused', peerId: refusedBy })
    if (refusedBy || now.findable) reported.refusedBy = refusedBy
    const { audit } = now.republisher
    if (audit === undefined || root === undefined || signal.aborted) return
    const isFailing = audit.verdict === 'missing' || audit.verdict === 'unanswered'
    const failure = isFailing ? `${audit.verdict} ${audit.repairAtMs === undefined}` : undefined
    const news = now.findable ? root : failure
    if (news === reported.findability) return
    reported.findability = news
    const { sampled, found } = audit
    if (isFailing) emit({ type: 'audit-failed', ...audit })
    else if (now.findable) emit({ type: 'findable', root, sampled, found })
  }

  function status(): HolderStatus {
    const [sending, reach] = [republisher.status(), reachability.status()]
    // Readers and the origin are peers too, so the loss of every server may leave some connected.
    const cutOff = servers.size === 0 && membership.status().peerProblems.length > 0
    const isAudited = !announcements.isBusy && sending.audit?.verdict === 'found'
    // With no root nothing may be held, which the republisher counts as all findable.
    const isHeld = announced.root !== undefined
    const { refusedBy = '' } = announcements.provider
    const isRefused = (sending.offline || sending.failing > 0) && servers.has(refusedBy)
    return {
      findable: isHeld && sending.findable && isAudited && reach.reachable && !cutOff,
      reachability: reach,
      ready: isReady,
      announcing: announcements.isBusy,
      network: network.kind,
      protocol: network.protocol,
      closedGroup: secret !== undefined,
      entryPeers: network.peers.map((peer) => withSecret(peer, secret)),
      confined,
      cutOff,
      refusedBy: isRefused ? refusedBy : undefined,
      ...membership.status(),
      peerId: `${node.peerId}`,
      addresses: farthestReachingFirst(node.getMultiaddrs()).map((own) => withSecret(own, secret)),
      peers: node.getPeers().length,
      republisher: sending,
      serving: serving.status(),
    }
  }

  function update(change: BlockChange): void {
    announcements.update(change)
    if (change.added.length > 0) serving.blocksAdded()
    // The root may be back before the next timed check, and is news then.
    if (announced.root === undefined) reported.findability = undefined
  }

  return { node, privateKey, republisher, joinEarly, start, update, status }
}

/**
 * A reader such as Kubo does not ask again. So a want is answered once descriptors or memory are
 * back, and a read that meets another passing fault is tried a few times.
 */
export function outlastingShortages(source: BlockSource, signal: AbortSignal): BlockSource {
  return {
    has: (id, peer) => source.has(id, peer),
    sizeOf: (id) => source.sizeOf?.(id),
    async read(id, peer) {
      for (let attempt = 1; ; attempt++) {
        try {
          return await source.read(id, peer)
        } catch (error) {
          if (!isPassing(error)) throw error
          if (!isShortage(error) && attempt >= READ_ATTEMPTS) return undefined
          await sleep(READ_AGAIN_MS, undefined, { signal })
        }
      }
    },
  }
}

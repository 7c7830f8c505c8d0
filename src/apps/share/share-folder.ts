import type { CID } from 'multiformats/cid'
import { serveBitswap } from '../../content/bitswap/responder.js'
import { idOfMultihash } from '../../content/unixfs/block.js'
import { SharedFolder } from '../../files/scan/shared-folder.js'
import { farthestReachingFirst } from '../../net/addresses.js'
import { nameOf } from '../../net/names/target.js'
import { requireWithResolvers } from '../../net/node/base-options.js'
import { isConfined } from '../../net/node/node.js'
import { describeError } from '../../runtime/errors.js'
import { Lifetime } from '../../runtime/lifetime.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { RootPublisher } from '../feed/root-publisher.js'
import { BlockAnnouncements } from '../holder/announcing.js'
import { reportReachability, startShareNode } from '../holder/node.js'
import { tidyVisitors } from '../holder/visitors.js'
import { NamePublisher } from '../names/own-name.js'
import { watchFindability } from './findability.js'
import { planShare, type SharePlan } from './plan.js'
import { ProvidedBlocks } from './provided-blocks.js'
import { claimShareState } from './share-state.js'
import type { Share, ShareEvent, ShareOptions, ShareStatus } from './types.js'

/**
 * Serves a folder, or one file, to IPFS peers, keeps every block of it findable, and tells followers
 * of each change. It resolves once the folder is read and served.
 *
 * @example
 * const share = await shareFolder('./site', { onEvent: (event) => console.log(event) })
 * const { folder, addresses } = share.status()
 * await share.stop()
 * @throws An error named `InvalidOptionsError` for a bad option; another if the folder, the state folder
 * or a port cannot be used.
 */
export async function shareFolder(directory: string, options: ShareOptions = {}): Promise<Share> {
  const { onEvent, signal, start = true, beforeJoining, ...settings } = options
  const plan = await planShare(directory, settings)
  requireWithResolvers()
  const life = new Lifetime<ShareEvent>({ signal, onEvent })
  const share = await life.run(async () => {
    if (settings.stateDir === undefined) await claimShareState(plan.path, plan.realPath)
    return openShare(plan, life, beforeJoining)
  })
  if (start) await share.start()
  return share
}

/** Does all that can be refused. The import, which may take long, is left to `start`. */
async function openShare(
  plan: SharePlan,
  life: Lifetime<ShareEvent>,
  beforeJoining: ShareOptions['beforeJoining'],
): Promise<Share> {
  const { selection, stateDir } = plan
  const { emit, signal } = life
  const store = await holdStateFolder(stateDir, life)
  const { node, privateKey, network, membership, join } = await startShareNode(plan, store, life)
  const { peerId } = node
  const { reachability } = node.services

  const onFault = (error: unknown): void =>
    emit({ type: 'fault', source: 'feed', reason: describeError(error) })
  const name = nameOf(peerId)
  const naming = await NamePublisher.open({
    node,
    privateKey,
    lifetimeMs: plan.nameLifetimeMs,
    signal,
    onOutranked: (sequence) => void feed.outrank(sequence).catch(onFault),
    onNamed: (root, servers) => emit({ type: 'named', name, root, servers }),
    onFault: (error) => emit({ type: 'fault', source: 'name', reason: describeError(error) }),
  })
  const feed: RootPublisher = await RootPublisher.open({
    pubsub: node.services.pubsub,
    peerId,
    stateDir,
    onFault,
    onSaved: (announcement) => naming.publish(announcement),
  })
  life.defer(() => feed.stop())
  const publish = (type: 'ready' | 'changed', root: CID): void => {
    emit({ type, root: `${root}` })
    feed.publish(root).catch(onFault)
  }

  const folder = new SharedFolder({
    selection,
    store,
    rescanIntervalMs: plan.rescanIntervalMs,
    settleMs: plan.settleMs,
    onSkipped: (path, reason) => emit({ type: 'skipped', path, reason }),
    onOutsideLink: (path, target) => emit({ type: 'outside-link', path, target }),
    onDanglingLink: (path, target) => emit({ type: 'dangling-link', path, target }),
    onFault: (source, reason) => emit({ type: 'fault', source, reason }),
    onChange(change) {
      announcements.update(provided.update(change))
      if (change.root) publish('changed', change.root)
      // The folder may be back as it was before the next timed check.
      checkFindability()
    },
  })
  life.defer(() => folder.stop())
  signal.addEventListener('abort', () => void folder.stop())
  const serving = await serveBitswap(node, folder)
  tidyVisitors(node, serving, signal)

  const provided = new ProvidedBlocks(folder, plan.provide)
  const announcements = new BlockAnnouncements({
    node,
    folder: provided,
    store,
    plan,
    emit,
    onAnnounced(root) {
      emit({ type: 'announced', root: `${root}`, blocks: provided.blocks.size })
      checkFindability()
    },
  })
  life.defer(() => announcements.stop())

  let isReady = false
  const checkFindability = watchFindability(status, life)
  async function start(): Promise<void> {
    await folder.import()
    provided.update()
    for (const glob of selection.unusedGlobs()) emit({ type: 'unused-exclude', glob })
    await beforeJoining?.(status().folder, { signal })
    signal.throwIfAborted()
    await join()
    isReady = true
    announcements.start()
    publish('ready', folder.root as CID)
    reportReachability(reachability, life)
    life.spawn(() => folder.follow())
  }

  function status(): ShareStatus {
    const { root, files, bytes, blocks, leftOut, delayedBy, goneBecause } = folder
    const { isScanning, ...scan } = folder.progress
    const republisher = announcements.republisher.status()
    const reach = reachability.status()
    const isAudited = !announcements.isBusy && republisher.audit?.verdict === 'found'
    return {
      // With the folder gone nothing is held, which the republisher counts as all findable.
      findable: republisher.findable && isAudited && root !== undefined && reach.reachable,
      reachability: reach,
      name,
      naming: naming.status(),
      provide: plan.provide,
      folder: { path: plan.path, root: root?.toString(), files, bytes, blocks: blocks.size },
      leftOut,
      delayedBy,
      goneBecause,
      scan: isScanning ? scan : undefined,
      ready: isReady,
      announcing: announcements.isBusy,
      network: network.kind,
      protocol: network.protocol,
      entryPeers: network.peers.map(String),
      confined: isConfined(network, plan.listen),
      ...membership.status(),
      peerId: `${peerId}`,
      addresses: farthestReachingFirst(node.getMultiaddrs()).map(String),
      peers: node.getPeers().length,
      republisher,
      serving: serving.status(),
      feed: feed.status(),
    }
  }

  let started: Promise<void> | undefined
  return {
    stateDir,
    closed: life.closed,
    start: () => (started ??= life.run(start)),
    stop: life.stop,
    status,
    forecast: (slices) => announcements.republisher.forecast(slices),
    cidAt: (path) => folder.cidAt(path),
    inspect({ multihash: { bytes } }) {
      const file = folder.pathOf(idOfMultihash(bytes))
      if (file === undefined) return undefined
      const state = provided.blocks.has(idOfMultihash(bytes))
        ? announcements.republisher.inspect(bytes)
        : { servedOnly: true as const }
      return { file: file || './', ...state }
    },
  }
}

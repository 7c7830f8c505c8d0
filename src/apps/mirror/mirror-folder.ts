import { join, relative } from 'node:path'
import type { Libp2p } from '@libp2p/interface'
import { serveBitswap } from '../../content/bitswap/responder.js'
import { Fetcher } from '../../content/fetch/fetcher.js'
import { idOfMultihash } from '../../content/unixfs/block.js'
import { FolderCopy } from '../../files/sync/folder-copy.js'
import { HolderSearch } from '../../files/sync/holder-search.js'
import { claimCopyFormat } from '../../files/sync/records.js'
import { versionOf } from '../../files/sync/source.js'
import { farthestReachingFirst } from '../../net/addresses.js'
import { nameOf } from '../../net/names/target.js'
import { requireWithResolvers } from '../../net/node/base-options.js'
import { Lifetime } from '../../runtime/lifetime.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { BlockAnnouncements } from '../holder/announcing.js'
import { reportReachability, startShareNode } from '../holder/node.js'
import { tidyVisitors } from '../holder/visitors.js'
import { NameFollower } from '../names/kept-name.js'
import { HoldingsAnnouncer } from './announcer.js'
import { claimFolder, STAGING_NAME, setAside } from './own-folder.js'
import { type MirrorPlan, planMirror } from './plan.js'
import { MirrorState } from './state.js'
import type { Mirror, MirrorEvent, MirrorOptions, MirrorStatus } from './types.js'
import { Updater } from './updater.js'

/**
 * Keeps `dir` equal to the newest version of a name (or to one CID), and serves and announces it,
 * so that it stays up when its origin goes down. It resolves once what `dir` holds is served.
 *
 * @param target A name, a share's address or a CID, with an optional path.
 * @example
 * const mirror = await mirrorFolder('/ipns/k51…', './site', { peers: [hub], onEvent: console.log })
 * await mirror.stop()
 * @throws An error named `InvalidOptionsError` for a bad option; another if `dir` has files and is
 * not this mirror's own, or if the state folder or a port cannot be used.
 */
export async function mirrorFolder(
  target: string,
  dir: string,
  options: MirrorOptions = {},
): Promise<Mirror> {
  const { onEvent, signal, start = true, ...settings } = options
  const plan = await planMirror(target, dir, settings)
  requireWithResolvers()
  const life = new Lifetime<MirrorEvent>({ signal, onEvent })
  const mirror = await life.run(() => openMirror(plan, life))
  if (start) await mirror.start()
  return mirror
}

async function openMirror(plan: MirrorPlan, life: Lifetime<MirrorEvent>): Promise<Mirror> {
  const { folder, stateDir, target, named, allowEmpty } = plan
  const { emit, signal, fail } = life
  const store = await holdStateFolder(stateDir, life)
  await claimCopyFormat(store, stateDir)
  const state = new MirrorState(store)
  const fetcher = new Fetcher((peerId, reason) => emit({ type: 'holder-dropped', peerId, reason }))
  life.defer(() => fetcher.stop())
  let setAsideCount = 0
  const copy = new FolderCopy({
    folder,
    stagingPath: join(folder, STAGING_NAME),
    store,
    supply: fetcher,
    setAside(foreign) {
      const to = setAside(folder, foreign)
      if (to === undefined) return
      setAsideCount++
      emit({ type: 'set-aside', path: foreign.path, to })
    },
  })
  life.defer(() => copy.records.flush())
  const { holdings } = copy
  const claim = (): Promise<void> => claimFolder(folder, state, copy.records)
  await claim()

  const { node, network, membership, join: joinNetwork } = await startShareNode(plan, store, life)
  const { reachability } = node.services
  const serving = await serveBitswap(alsoFetching(node, fetcher), {
    has: (id) => holdings.has(id),
    read: async (id) => holdings.read(id),
  })
  tidyVisitors(node, serving, signal)
  const owner = target.kind === 'name' ? target.name : undefined
  const search = new HolderSearch({ node, fetcher, named, owner, signal })
  const updater = new Updater({ copy, fetcher, search, state, allowEmpty, signal, claim, emit })
  const naming =
    target.kind === 'name'
      ? new NameFollower({
          node,
          target,
          state,
          signal,
          fail,
          onVersion: (version) => updater.chase.offer(versionOf(plan, version)),
          onProblem: (reason) => emit({ type: 'name-not-found', reason }),
        })
      : undefined
  if (target.kind === 'cid') updater.chase.offer(versionOf(plan, { root: target.cid, path: [] }))

  const announcements = new BlockAnnouncements({
    node,
    folder: {
      blocks: holdings,
      get root() {
        const root = updater.inPlace?.version.root
        return root && holdings.has(idOfMultihash(root.multihash.bytes)) ? root : undefined
      },
    },
    store,
    plan,
    emit,
    onAnnounced: (root) => emit({ type: 'announced', root: `${root}`, blocks: holdings.size }),
  })
  const { republisher } = announcements
  const announcer = new HoldingsAnnouncer(holdings, announcements)
  life.defer(() => announcer.stop())

  let isReady = false
  async function start(): Promise<void> {
    await copy.recover(signal)
    await naming?.restore()
    await joinNetwork()
    isReady = true
    announcer.start()
    emit({ type: 'ready', root: updater.chase.latest?.root.toString() })
    reportReachability(reachability, life)
    life.spawn(() => search.run())
    life.spawn(() => updater.run())
    if (naming) life.spawn(() => naming.follow())
  }

  function status(): MirrorStatus {
    const { version, files = 0, bytes = 0 } = updater.inPlace ?? {}
    const [announcing, reach] = [republisher.status(), reachability.status()]
    const isAudited = !announcer.isBusy && announcing.audit?.verdict === 'found'
    return {
      findable: announcing.findable && isAudited && version !== undefined && reach.reachable,
      source: plan.id,
      name: owner && nameOf(owner),
      naming: naming?.status(),
      folder: { path: folder, root: version?.root.toString(), files, bytes, blocks: holdings.size },
      update: {
        ...updater.status(),
        ...(!isReady && { state: 'starting' }),
        setAside: setAsideCount,
      },
      ready: isReady,
      reachability: reach,
      network: network.kind,
      entryPeers: network.peers.map(String),
      ...membership.status(),
      peerId: `${node.peerId}`,
      addresses: farthestReachingFirst(node.getMultiaddrs()).map(String),
      peers: node.getPeers().length,
      republisher: announcing,
      serving: serving.status(),
    }
  }

  let started: Promise<void> | undefined
  return {
    stateDir,
    closed: life.closed,
    start: () => (started ??= life.run(start)),
    stop: life.stop,
    status,
    forecast: (slices) => republisher.forecast(slices),
    inspect({ multihash: { bytes } }) {
      const id = idOfMultihash(bytes)
      const path = holdings.placeOf(id)?.file.path
      if (!holdings.has(id)) return undefined
      return { file: path && relative(folder, path), ...republisher.inspect(bytes) }
    },
  }
}

/** Wants and blocks come in under one protocol, which can have only one handler. */
function alsoFetching(node: Libp2p, fetcher: Fetcher): Pick<Libp2p, 'handle'> {
  return {
    handle: (protocol, serve, options) =>
      node.handle(
        protocol,
        (stream, connection) => {
          fetcher.listen(stream, connection)
          return serve(stream, connection)
        },
        options,
      ),
  }
}

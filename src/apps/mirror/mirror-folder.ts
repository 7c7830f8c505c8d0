import { join, relative } from 'node:path'
import type { Multiaddr } from '@multiformats/multiaddr'
import { requireChoice } from '@softstate/core/internal'
import type { CID } from 'multiformats/cid'
import { idOfMultihash } from '../../content/unixfs/block.js'
import { MODES, type Modes } from '../../content/unixfs/modes.js'
import { isWithin } from '../../files/io/mounts.js'
import { FolderCopy } from '../../files/sync/folder-copy.js'
import { HolderSearch } from '../../files/sync/holder-search.js'
import { claimCopyFormat } from '../../files/sync/records.js'
import { namedHolders, planSource, type Source, versionOf } from '../../files/sync/source.js'
import { nameOf } from '../../net/names/target.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { launch, type Opened } from '../../runtime/launch.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { mirrorStateFolder } from '../../runtime/locations.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { openHolder } from '../holder/holder.js'
import { type HolderPlan, planHolder, realPathOnceMade } from '../holder/plan.js'
import { keptName, type Pointer } from '../names/kept-name.js'
import { folderClaim, STAGING_NAME, UnmountedError } from './own-folder.js'
import { SetAside } from './set-aside.js'
import type { Mirror, MirrorEvent, MirrorOptions, MirrorStatus } from './types.js'
import { Updater } from './updater.js'

interface MirrorPlan extends Source, Omit<HolderPlan, 'origin'> {
  /** With its symbolic links resolved. */
  folder: string
  named: Multiaddr[]
  allowEmpty: boolean
  modes: Modes
}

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
  const { onEvent, signal, start, allowEmpty = false, modes = 'all', ...settings } = options
  requireShapes({}, { allowEmpty })
  requireChoice('modes', modes, MODES)
  if (dir === '') throw new InvalidOptionsError('The folder to mirror into needs a name')
  requireShapes({ peers: settings.peers }, { public: settings.public })
  const source = planSource(target, settings)
  const holder = planHolder({ ...settings, secret: source.network.secret })
  const folder = await realPathOnceMade(dir)
  const stateDir = await realPathOnceMade(settings.stateDir ?? mirrorStateFolder(folder))
  if (isWithin(stateDir, folder) || isWithin(folder, stateDir)) {
    throw new InvalidOptionsError(
      (name) =>
        `The mirror's folder and its state (${stateDir}) must not lie one in the other. Give another folder, or another ${name('stateDir')}.`,
    )
  }
  const named = namedHolders(source, settings)
  const plan = { ...holder, ...source, folder, stateDir, named, allowEmpty, modes }
  return launch<Mirror, MirrorEvent>(options, (life) => openMirror(plan, life))
}

async function openMirror(plan: MirrorPlan, life: Lifetime<MirrorEvent>): Promise<Opened<Mirror>> {
  const { folder, stateDir, target, owner, named, allowEmpty } = plan
  const { emit, signal } = life
  const store = await holdStateFolder(stateDir, life)
  await claimCopyFormat(store, stateDir)
  const setAside = new SetAside(folder, stateDir, emit)
  const copy = new FolderCopy({
    folder,
    stagingPath: join(folder, STAGING_NAME),
    store,
    modes: plan.modes,
    life,
    owner: owner?.toString(),
    setAside: setAside.shelve,
  })
  const { holdings, fetcher } = copy
  const claim = folderClaim(folder, store, copy.records)
  let isMounted = true
  await claim().catch((error) => {
    if (!(error instanceof UnmountedError)) throw error
    isMounted = false
  })

  const holder = await openHolder({
    plan,
    store,
    life,
    fetcher,
    served: { has: (id) => holdings.has(id), read: async (id) => holdings.read(id) },
    announced: {
      blocks: holdings,
      get root(): CID | undefined {
        const root = updater.inPlace?.version.root
        return root && holdings.has(idOfMultihash(root.multihash.bytes)) ? root : undefined
      },
    },
  })
  holdings.onChange = (added, evicted) => holder.update({ added, evicted })
  const { node, republisher } = holder
  const search = new HolderSearch({ node, fetcher, named, owner, signal })
  const updater = new Updater({ copy, search, store, allowEmpty, signal, claim, setAside, emit })
  const onVersion = (pointer: Pointer): void => updater.offer(versionOf(plan, pointer))
  const onUnsaved = (root: CID, error: unknown): void => updater.noteUnsaved(root, error)
  const name =
    target.kind === 'name'
      ? keptName({ node, target, store, life, onVersion, onUnsaved })
      : undefined
  if (target.kind === 'cid') onVersion({ root: target.cid, path: [] })

  async function start(): Promise<void> {
    if (isMounted) await copy.recover(signal)
    await setAside.moveOut()
    await name?.restore()
    await holder.start(() => emit({ type: 'ready', root: updater.status().latest }))
    life.spawn(() => search.run())
    life.spawn(() => updater.run())
    if (name) life.spawn(() => name.follow())
  }

  function status(): MirrorStatus {
    const { version, files = 0, bytes = 0 } = updater.inPlace ?? {}
    const held = holder.status()
    return {
      ...held,
      source: plan.id,
      name: owner && nameOf(owner),
      naming: name?.status(),
      folder: { path: folder, root: version?.root.toString(), files, bytes, blocks: holdings.size },
      update: {
        ...updater.status(),
        ...(!held.ready && { state: 'starting' }),
        setAside: setAside.count,
        setAsideFiles: setAside.files,
      },
    }
  }

  return {
    stateDir,
    start,
    status,
    forecast: (slices) => republisher.forecast(slices),
    cidAt: (path) => copy.cidAt(path),
    inspect({ multihash: { bytes } }) {
      const id = idOfMultihash(bytes)
      const path = holdings.placeOf(id)?.file.path
      if (!holdings.has(id)) return undefined
      return { file: path && relative(folder, path), ...republisher.inspect(bytes) }
    },
  }
}

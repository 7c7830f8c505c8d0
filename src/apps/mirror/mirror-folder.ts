import { relative } from 'node:path'
import type { CID } from 'multiformats/cid'
import { idOfMultihash } from '../../content/unixfs/block.js'
import { HolderSearch } from '../../files/sync/holder-search.js'
import type { Version } from '../../files/sync/source.js'
import { launch, type Opened } from '../../runtime/launch.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { openHolder } from '../holder/holder.js'
import { keptName } from '../names/kept-name.js'
import { openFellows } from './fellows.js'
import { openMirrorCopy } from './mirror-copy.js'
import { UnmountedError } from './own-folder.js'
import { type MirrorPlan, planMirror } from './plan.js'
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
  const { onEvent, signal, start, ...settings } = options
  const plan = await planMirror(target, dir, settings)
  return launch<Mirror, MirrorEvent>(options, (life) => openMirror(plan, life))
}

async function openMirror(plan: MirrorPlan, life: Lifetime<MirrorEvent>): Promise<Opened<Mirror>> {
  const { folder, stateDir, owner, named } = plan
  const { emit, signal } = life
  const opened = await openMirrorCopy(plan, life, (signal) => search.isOriginUp(signal))
  const { store, copy, setAside, runs, claim } = opened
  const { holdings, fetcher } = copy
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
  const search: HolderSearch = new HolderSearch({ node, fetcher, named, owner, signal })
  const meetFellows = await openFellows({ node, fetcher, source: plan.id, life })
  const updater = new Updater({ ...opened, search, signal, emit })
  const onVersion = (version: Version): void => updater.offer(version)
  const onUnsaved = (root: CID, error: unknown): void => updater.noteUnsaved(root, error)
  const name = keptName({ node, source: plan, store, life, onVersion, onUnsaved })

  async function start(): Promise<void> {
    if (isMounted) await copy.recover(signal)
    await setAside.moveOut()
    await updater.restore()
    await name.restore()
    runs.start()
    await holder.start(() => emit({ type: 'ready', root: updater.status().latest }))
    life.spawn(meetFellows)
    life.spawn(() => search.run())
    life.spawn(() => updater.run())
    life.spawn(name.follow)
  }

  function status(): MirrorStatus {
    const { version, files = 0, bytes = 0 } = updater.inPlace ?? {}
    const held = holder.status()
    return {
      ...held,
      ...name.status(),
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

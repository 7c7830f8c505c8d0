import { existsSync } from 'node:fs'
import { mkdir, rename, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { CID } from 'multiformats/cid'
import { idOfMultihash } from '../../content/unixfs/block.js'
import { isOwnerOnly } from '../../content/unixfs/modes.js'
import { describeFault, isUnreadable } from '../../files/io/faults.js'
import { listShared, type SharedEntry } from '../../files/scan/listing.js'
import type { Selection, SelectionEvent } from '../../files/scan/selection.js'
import { SharedFolder } from '../../files/scan/shared-folder.js'
import { nodesOf } from '../../files/scan/tree.js'
import { launch, type Opened } from '../../runtime/launch.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { shareStateFolder } from '../../runtime/locations.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { openStateDatastore } from '../../stores/state-datastore.js'
import { openHolder } from '../holder/holder.js'
import { openOwnName } from '../names/own-name.js'
import { planShare, type SharePlan } from './plan.js'
import { ProvidedBlocks } from './provided-blocks.js'
import type { Share, ShareEvent, ShareOptions, ShareSettings, ShareStatus } from './types.js'

/** An empty file, which tells a state folder from those that 0.1 named after the real path. */
const NAMED_AS_GIVEN = 'named-as-given'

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
  const { onEvent, signal, start, beforeJoining, ...settings } = options
  const plan = await planShare(directory, settings)
  return launch<Share, ShareEvent>(options, async (life) => {
    if (settings.stateDir === undefined) await claimDefaultState(plan)
    return openShare(plan, life, beforeJoining)
  })
}

/** Lists what `shareFolder` would share. It reads no file, writes no state, and dials nobody. */
export async function* previewShare(
  directory: string,
  settings: ShareSettings = {},
): AsyncGenerator<SharedEntry | SelectionEvent> {
  const { selection, stateDir, allowEmpty } = await planShare(directory, settings)
  await selection.restore(stateDir)
  const modes: number[] = []
  try {
    await selection.locate()
    await selection.requireMounted('', allowEmpty)
    yield* listShared(selection, modes)
  } catch (error) {
    throw explained(error, selection)
  }
  for (const path of selection.ignoreFiles.newlyDeleted())
    yield { type: 'deleted-ignore-file', path }
  yield* remarksOn(selection, modes)
}

/** What is said once, when all of the folder has been seen. */
function* remarksOn(
  selection: Selection,
  fileModes: (number | undefined)[],
): Generator<SelectionEvent> {
  for (const glob of selection.unusedGlobs('exclude')) yield { type: 'unused-exclude', glob }
  for (const glob of selection.unusedGlobs('include')) yield { type: 'unused-include', glob }
  const paths = [...selection.hiddenPaths.values()]
  if (paths.length > 0) yield { type: 'hidden', paths }
  const areOwnerOnly = fileModes.length > 0 && fileModes.every(isOwnerOnly)
  if (areOwnerOnly && selection.modes === 'all') yield { type: 'owner-only' }
}

function explained(cause: unknown, { path }: Selection): unknown {
  if (!isUnreadable(cause)) return cause
  return new Error(`Cannot share "${path}": ${describeFault(cause)}`, { cause })
}

async function openShare(
  plan: SharePlan,
  life: Lifetime<ShareEvent>,
  beforeJoining: ShareOptions['beforeJoining'],
): Promise<Opened<Share>> {
  const { selection, stateDir } = plan
  const { emit, signal } = life
  const store = await holdStateFolder(stateDir, life)
  await selection.restore(stateDir)
  await selection.ownLogs.remember(plan.logs)
  let servedRoot: CID | undefined
  const folder = new SharedFolder({
    ...plan,
    store,
    life,
    onChange(change) {
      holder.update(provided.update(change))
      if (change.root && !change.root.equals(servedRoot)) publish('changed', change.root)
      servedRoot = change.root
    },
  })
  const provided = new ProvidedBlocks(folder, plan.provide)
  const holder = await openHolder({ plan, store, life, served: folder, announced: provided })
  const { node, privateKey, republisher } = holder
  const lifetimeMs = plan.nameLifetimeMs
  const name = await openOwnName({ node, privateKey, stateDir, lifetimeMs, life })

  function publish(type: 'ready' | 'changed', root: CID): void {
    emit({ type, root: `${root}` })
    name.publish(root)
  }

  async function start(): Promise<void> {
    if (!beforeJoining) holder.joinEarly()
    await folder.import(name.lastRoot).catch((error) => Promise.reject(explained(error, selection)))
    provided.update()
    servedRoot = folder.root
    const files = [...nodesOf(folder.tree)].filter((node) => node.kind === 'file')
    const modes = files.map(({ mode }) => mode)
    if (folder.tree) for (const remark of remarksOn(selection, modes)) emit(remark)
    await beforeJoining?.(status().folder, { signal })
    signal.throwIfAborted()
    await holder.start(() => publish('ready', (folder.root ?? name.lastRoot) as CID))
    life.spawn(() => folder.follow())
  }

  function status(): ShareStatus {
    const { root, files, bytes, blocks, leftOut, unreadable, delayedBy, goneBecause } = folder
    const { isScanning, ...scan } = folder.progress
    return {
      ...holder.status(),
      ...name.status(),
      provide: plan.provide,
      folder: { path: plan.path, root: root?.toString(), files, bytes, blocks: blocks.size },
      leftOut,
      unreadable,
      busy: folder.busy,
      delayedBy,
      goneBecause,
      scan: isScanning ? scan : undefined,
    }
  }

  return {
    stateDir,
    start,
    status,
    forecast: (slices) => republisher.forecast(slices),
    cidAt: (path) => folder.cidAt(path),
    whyLeftOut(path) {
      const faults = [...folder.leftOut.entries, ...folder.unreadable.entries]
      const fault = faults.find((each) => `${path}/`.startsWith(`${each.path}/`))
      if (fault === undefined) return selection.ruleAgainst(path)
      return fault.path === path ? fault.reason : `${fault.path}: ${fault.reason}`
    },
    inspect({ multihash: { bytes } }) {
      const file = folder.pathOf(idOfMultihash(bytes))
      if (file === undefined) return undefined
      const state = provided.blocks.has(idOfMultihash(bytes))
        ? republisher.inspect(bytes)
        : { servedOnly: true as const }
      return { file: file || './', ...state }
    },
  }
}

/**
 * Makes a share's default state folder, out of the one that 0.1 left for its real path if there is
 * one. That is moved and not copied, so that no two shares come to have one identity.
 */
async function claimDefaultState({ path, realPath }: SharePlan): Promise<void> {
  const [own, earlier] = [path, realPath].map(shareStateFolder)
  if (!existsSync(own) && existsSync(earlier) && !existsSync(join(earlier, NAMED_AS_GIVEN))) {
    // This refuses a folder that a running share holds.
    await (await openStateDatastore(earlier)).close()
    await rename(earlier, own)
  }
  // What keeps these from being written is reported when the folder is opened.
  await mkdir(own, { recursive: true, mode: 0o700 })
    .then(() => writeFile(join(own, NAMED_AS_GIVEN), ''))
    .catch(() => {})
}

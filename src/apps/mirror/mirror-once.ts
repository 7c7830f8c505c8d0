import { once } from 'node:events'
import { mkdir, mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { requireInRange } from '@softstate/core/internal'
import { BadContentError } from '../../content/unixfs/read-node.js'
import { statOf } from '../../files/io/disk.js'
import type { Change } from '../../files/sync/comparison.js'
import { FolderCopy } from '../../files/sync/folder-copy.js'
import { type ReadingNode, startReadingNode } from '../../files/sync/reading-node.js'
import { holdCopyState, Records } from '../../files/sync/records.js'
import type { Version } from '../../files/sync/source.js'
import { MissingBlocksError, TimeLimit } from '../../files/sync/time-limit.js'
import { Lifetime } from '../../runtime/lifetime.js'
import { duration } from '../../runtime/words.js'
import { keptName } from '../names/kept-name.js'
import { ignoredEvent, ignoresOf, storedIgnoreList } from './ignore-list.js'
import { isChangingSource } from './last-source.js'
import { openMirrorCopy } from './mirror-copy.js'
import { hasFilesToLose, isOwnFolder } from './own-folder.js'
import { type MirrorPlan, planMirror } from './plan.js'
import type {
  MirrorOnceEvent,
  MirrorOnceOptions,
  MirrorOnceResult,
  MirrorPreview,
} from './types.js'
import { Updater } from './updater.js'

type Plan = MirrorPlan & { timeoutMs: number }
type Life = Lifetime<MirrorOnceEvent>

/**
 * Brings a mirror's folder up to date, calls `onVersion` if that is due, and ends. It shares its
 * state with `mirrorFolder`, and serves nothing.
 *
 * @example
 * const { root, ran } = await mirrorOnce('/ipns/k51…', './site', { peers: [hub], onVersion: reload })
 * @throws As `getContent` does, and what `onVersion` throws.
 */
export function mirrorOnce(
  target: string,
  dir: string,
  options: MirrorOnceOptions = {},
): Promise<MirrorOnceResult> {
  return runToEnd(target, dir, options, update)
}

/**
 * What `mirrorOnce` would do to the folder now, with `adopt` if it is not the mirror's own yet. It
 * changes neither the folder nor the state.
 */
export function previewMirror(
  target: string,
  dir: string,
  options: MirrorOnceOptions = {},
): Promise<MirrorPreview> {
  return runToEnd(target, dir, options, preview)
}

async function runToEnd<Result>(
  target: string,
  dir: string,
  options: MirrorOnceOptions,
  work: (plan: Plan, life: Life) => Promise<Result>,
): Promise<Result> {
  const { onEvent, signal, timeoutMs = 60_000, ...settings } = options
  requireInRange('timeoutMs', timeoutMs, 1, Number.POSITIVE_INFINITY)
  const plan = await planMirror(target, dir, settings)
  const life = new Lifetime<MirrorOnceEvent>(options)
  const result = await life.run(() => work({ ...plan, timeoutMs }, life))
  await life.stop()
  return result
}

async function update(plan: Plan, life: Life): Promise<MirrorOnceResult> {
  const { target } = plan
  const opened = await openMirrorCopy(plan, life, (signal) => reading.search.isOriginUp(signal))
  const { store, copy, runs, claim } = opened
  await claim()
  await copy.recover(life.signal)
  const reading: ReadingNode = await startReadingNode(plan, copy.fetcher, life)
  const { node, search } = reading
  const limit = new TimeLimit({ copy, reading, source: plan, life })
  const { signal } = limit
  let refusal: Error | undefined
  function onUpdate(event: MirrorOnceEvent): void {
    if (event.type === 'update-failed') refusal = new BadContentError(event.reason)
    else if (event.type === 'empty-refused') refusal = emptyRefused(event.root)
    else life.emit(event)
  }
  const updater = new Updater({ ...opened, search, signal, emit: onUpdate })
  await updater.restore()

  const offers = new EventTarget()
  let isPlaced = false
  function onVersion(version: Version): void {
    if (!isPlaced) updater.offer(version)
    offers.dispatchEvent(new Event('offer'))
  }
  // The stored record keeps it from going back, but cannot show that the folder is up to date.
  const record = target.kind === 'name' && (await reading.resolve(target))
  const onUnsaved = (_: unknown, error: unknown): void => life.fail(error)
  const name = keptName({ node, source: plan, store, life, onVersion, onUnsaved })
  await name.restore()
  if (record && name.offer(record)) await once(offers, 'offer', { signal })
  life.spawn(name.follow)

  const placing = limit.watch(async () => {
    for (;;) {
      await updater.round()
      if (refusal) throw refusal
      const { inPlace } = updater
      if (inPlace?.heldBack) limit.noteHeldBack(inPlace.version, inPlace.heldBack)
      else if (inPlace) return inPlace
    }
  })
  const { version, files, bytes } = await placing.catch(async (error) => {
    // A file that stays busy fails the update, and must not keep the others from being deployed for ever.
    isPlaced = true
    if (!(error instanceof MissingBlocksError && updater.inPlace?.heldBack)) throw error
    const hasRun = !runs.waitsFor && (await runs.runIfDue(life.signal))
    const wait = runs.waitsFor
    if (!hasRun && !wait) throw error
    const outcome = wait
      ? `has not run, since the release may need what is busy. Run this again: after ${duration(wait.leftMs)} it goes ahead without that, if the origin answers.`
      : 'has run for the rest.'
    throw new MissingBlocksError(`${error.message} The command ${outcome}`, error.missing)
  })
  isPlaced = true
  const { blocks: fetchedBlocks, bytes: fetchedBytes } = copy.fetcher.fetched
  const ran = await runs.runIfDue(life.signal)
  const root = `${version.root}`
  return { root, path: plan.folder, files, bytes, fetchedBlocks, fetchedBytes, ran }
}

async function preview(plan: Plan, life: Life): Promise<MirrorPreview> {
  const { stateDir, modes } = plan
  const work = await mkdtemp(join(tmpdir(), 'softstate-preview-'))
  life.defer(() => rm(work, { recursive: true, force: true }))
  const found = statOf(plan.folder)
  if (found?.isDirectory() === false)
    throw new Error(`Cannot mirror into ${plan.folder}: it is not a folder`)
  const folder = found ? plan.folder : join(work, 'empty')
  if (!found) await mkdir(folder)
  const store = await holdCopyState(join(work, 'state'), life)
  const stagingPath = join(work, 'parts')
  const earlier = statOf(join(stateDir, 'datastore')) && (await holdForPreview(stateDir, life))
  const ignores = ignoresOf(plan.ignoreList ?? (earlier && (await storedIgnoreList(earlier))))
  const isOwn = earlier && (await isOwnFolder(plan.folder, earlier, new Records(earlier)))
  const isChanging = !!earlier && (await isChangingSource(earlier, plan))
  const rules = { modes, ignores, isAdopting: plan.adopt || !isOwn || isChanging, setAside() {} }
  const copy = new FolderCopy({ folder, stagingPath, store, life, ...rules })
  // The records of an earlier run tell the mirror's own files from the user's.
  if (earlier) await copy.records.copyFrom(new Records(earlier))
  if (isChanging) await copy.records.forgetPlaced()
  const reading = await startReadingNode(plan, copy.fetcher, life)
  const version = await reading.version()
  const limit = new TimeLimit({ copy, reading, source: plan, life })
  const { files, changes, ignored } = await limit.watch(() => copy.preview(version, limit.signal))
  const root = `${version.root}`
  if (files === 0 && !plan.allowEmpty && hasFilesToLose({ folder, ignores }))
    throw emptyRefused(root)
  if (ignored.size > 0) life.emit(ignoredEvent(root, ignored))
  return {
    root,
    changes: changes.map((change) => ({
      action: actionOf(change),
      path: change.path,
      ...modesOf(change, folder),
    })),
  }
}

function holdForPreview(stateDir: string, life: Life): ReturnType<typeof holdCopyState> {
  return holdCopyState(stateDir, life).catch((error) => {
    if (error.cause?.name !== 'StoreInUseError') throw error
    const next = 'Stop the mirror that runs on this folder first: a dry run reads its records.'
    throw new Error(`${error.message}. ${next}`, { cause: error.cause })
  })
}

function modesOf(change: Change, folder: string): { oldMode: string; newMode: string } | undefined {
  if (change.type !== 'mode') return undefined
  const stats = statOf(join(folder, change.path))
  return stats && { oldMode: inOctal(Number(stats.mode)), newMode: inOctal(change.mode) }
}

const inOctal = (mode: number): string => (mode & 0o7777).toString(8).padStart(3, '0')

function actionOf(change: Change): MirrorPreview['changes'][number]['action'] {
  if (change.type === 'put') return change.stamp === undefined ? 'add' : 'replace'
  if (change.type === 'foreign') return 'set-aside'
  return change.type === 'mode' ? 'mode' : 'remove'
}

const emptyRefused = (root: string): Error =>
  new Error(`${root} is empty, so the files stay. To take it, pass --allow-empty.`)

import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { cidOf } from '../../content/unixfs/block.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Loop } from '../../runtime/loop.js'
import { describeFault, RestlessError, UnmountedError, UnreadableError } from '../io/faults.js'
import { restAfterWalk } from '../io/walk.js'
import { BusyFiles } from './busy-files.js'
import { ChangeQueue, type Work } from './change-queue.js'
import { FileIndex } from './file-index.js'
import { LastVersion } from './last-version.js'
import type { ScanProgress } from './scanner.js'
import type { Selection, SelectionEvent } from './selection.js'
import { type FolderChange, ServedVersion } from './served-version.js'
import {
  BUSY,
  compareTrees,
  type DirectoryNode,
  hasFiles,
  isBusy,
  isUnreadableAt,
  nodeAt,
  nodesOf,
  stampsOf,
} from './tree.js'
import { VersionScanner } from './version-scanner.js'
import { Watchers } from './watchers.js'

const LONGEST_REST_MS = 5_000
const POLL_INTERVAL_MS = 1_000
const MOST_NAMED = 5
const DENIED = 'permission denied'

export type FolderEvent =
  /** Sharing goes on, and the work is tried again. For a `delay`, the reason is `delayedBy`. */
  | { type: 'fault'; source: 'folder' | 'delay' | 'index' | 'listings' | 'watcher'; reason: string }
  /** The file does not rest, or is overwritten before readers can fetch it. */
  | { type: 'busy'; path: string }
  | SelectionEvent

export const EMPTY_FOLDER = 'it is empty, and its last version was not'
export const MAY_BE_UNMOUNTED = 'files of its last version are gone, and may belong in'

/** The folder can be read, and is not taken for a version unless `allowEmpty` says so. */
class EmptyError extends UnreadableError {}

interface SharedFolderOptions {
  selection: Selection
  /** Keeps the index of hashed files, and the last version's listings. */
  store: Datastore
  rescanIntervalMs: number
  /** How long the folder must be quiet before a change is published. */
  settleMs: number
  /** The shortest rest between two polls. Default: a second. */
  pollIntervalMs?: number
  /** Let a folder with no files replace a version that had some. */
  allowEmpty?: boolean
  onChange(change: FolderChange): void
  /** What is said of an entry is said once, until its state changes. */
  life: Pick<Lifetime<FolderEvent>, 'signal' | 'emit' | 'defer'>
}

/** A folder as IPFS content, kept up to date. File data is never copied. */
export class SharedFolder extends ServedVersion {
  /** Why the folder itself cannot be read, while it cannot. */
  goneBecause: string | undefined
  readonly #busyFiles = new BusyFiles()
  readonly #options: SharedFolderOptions
  readonly #queue: ChangeQueue
  readonly #watchers: Watchers
  readonly #scanner: VersionScanner
  readonly #index: FileIndex
  readonly #last: LastVersion
  /** The last root that was served, in this run or an earlier one. */
  #lastRoot: CID | undefined
  /** The files of a last version that an older release made, and left no listings of. */
  #unlistedStamps: string[] = []
  #saveFault: string | undefined

  constructor(options: SharedFolderOptions) {
    super()
    this.#options = options
    this.#index = new FileIndex(options.store, (error) => this.#fault('index', error))
    this.#last = new LastVersion(options.store)
    this.#queue = new ChangeQueue(options.rescanIntervalMs, options.settleMs, (path) =>
      isBusy(nodeAt(this.tree, path)),
    )
    this.#scanner = new VersionScanner({
      ...options,
      index: this.#index,
      last: this.#last,
      queue: this.#queue,
      signal: options.life.signal,
      onDirectory: (path) => this.#watchers.watch(path),
      onDelay: (reason) => this.#fault('delay', reason),
    })
    this.#watchers = new Watchers(options.selection, {
      onEvent: (path) => this.#queue.add(path),
      onFault: (error) => this.#fault('watcher', error),
    })
    options.life.defer(() => this.#index.save())
    options.life.defer(() => this.#watchers.close())
  }

  get progress(): ScanProgress {
    return this.#scanner.progress
  }

  /** The files that do not rest, and those that readers came too late for. */
  get busy(): string[] {
    const unrested = this.leftOut.entries.filter(({ reason }) => reason === BUSY)
    return [...new Set([...unrested.map(({ path }) => path), ...this.#busyFiles.paths])]
  }

  /** A path and its fault, for as long as a passing fault keeps the root behind the disk. */
  get delayedBy(): string | undefined {
    return this.#scanner.delayedBy
  }

  /**
   * Imports the folder. Rejects if the folder itself cannot be read, or on abort. With the
   * `lastRoot` of an earlier run, what is empty, unmounted or busy is gone, and has no root.
   */
  async import(lastRoot?: CID): Promise<void> {
    this.#lastRoot = lastRoot
    await this.#index.load()
    await this.#last.load()
    if (this.#last.hasFiles === undefined) this.#unlistedStamps = [...this.#index.stamps()]
    // With a last version to keep its name at, the start waits for nothing.
    const work: Work = { changes: 'all', isRescan: false }
    const tree = await this.#scan(work, !this.#lastRoot).catch((error) => {
      const isAway = [EmptyError, UnmountedError, RestlessError].some((is) => error instanceof is)
      if (!isAway || !this.#lastRoot) throw error
      this.goneBecause = error.message
      this.#fault('folder', error)
      return undefined
    })
    this.#adopt(tree, true)
    await this.#save()
  }

  /** Reports each change since the import began, until the abort. */
  async follow(): Promise<void> {
    const { selection, life, pollIntervalMs = POLL_INTERVAL_MS } = this.#options
    const { signal } = life
    // No watcher tells of a swapped parent, or of a link that leads elsewhere.
    new Loop({ signal, firstDelayMs: pollIntervalMs }, async () => {
      if (!this.tree || (await selection.hasMoved())) this.#suspect('')
      return pollIntervalMs
    })
    for (let restMs = 0, sawAll = true; ; ) {
      // Any look at everything counts as a poll, so a large folder is walked by its rescans alone.
      const walkMs = this.progress.hashedFiles === 0 ? this.#scanner.lastScanMs : 0
      if (sawAll) this.#queue.pollIn(Math.max(pollIntervalMs, restAfterWalk(walkMs, this.files)))
      const work = await this.#queue.take(restMs, signal)
      if (!work) return
      const before = this.tree
      const after = await this.#scan(work).catch((error) => {
        if (signal.aborted) return before
        this.goneBecause = describeFault(error)
        if (before) this.#fault('folder', error)
        return undefined
      })
      if (signal.aborted) return
      if (after) this.goneBecause = undefined
      sawAll = work.changes === 'all'
      const oldRoot = this.top?.link.id
      const change = this.#adopt(after, work.isRescan || !before)
      // Under the same root, the blocks of an entry go when it becomes unreadable, and come back.
      const blocksDiffer = change.added.length + change.evicted.length > 0
      if (this.top?.link.id !== oldRoot || blocksDiffer) this.#options.onChange(change)
      await this.#save()
      // A large file that is written without end must not keep a core busy.
      restMs = Math.min(this.#scanner.lastScanMs / 2, LONGEST_REST_MS)
    }
  }

  protected onMiss(path: string, hasOtherBytes: boolean): void {
    const file = nodeAt(this.tree, path)
    if (hasOtherBytes && file?.kind === 'file') {
      // The file's stamp may be as it was, so the stamp is forgotten.
      this.#index.delete(file.stamp)
      if (this.#busyFiles.noteMiss(path, file.stamp))
        this.#options.life.emit({ type: 'busy', path })
    }
    this.#suspect(path)
  }

  #fault(source: Extract<FolderEvent, { type: 'fault' }>['source'], cause: unknown): void {
    this.#options.life.emit({ type: 'fault', source, reason: describeFault(cause) })
  }

  /** An entry that keeps failing is left to its retries, which spare a sick disk. */
  #suspect(path: string): void {
    if (!this.#scanner.isUnread(path)) this.#queue.suspect(path)
  }

  async #scan(work: Work, mayWait = true): Promise<DirectoryNode> {
    const tree = await this.#scanner.next(this.tree, work, mayWait)
    const wouldReplace = this.#lastRoot?.equals(cidOf(tree.link)) === false
    if (wouldReplace && !this.#options.allowEmpty) this.#requireFiles(tree)
    this.#unlistedStamps = []
    return tree
  }

  #requireFiles(tree: DirectoryNode): void {
    // That is most likely the wrong disk, a slip, or a deploy that failed.
    if (!hasFiles(tree) && this.#last.hasFiles !== false) throw new EmptyError(EMPTY_FOLDER)
    if (this.#unlistedStamps.length === 0) return
    // A stamp does not tell where its file was, so no part can be kept as it was: all waits.
    const nodes = [...nodesOf(tree)]
    const present = new Set(stampsOf(nodes))
    const bare = nodes.filter((node) =>
      node.kind === 'directory'
        ? node.children.size === 0
        : 'reason' in node && node.reason === DENIED,
    )
    if (bare.length === 0 || this.#unlistedStamps.every((stamp) => present.has(stamp))) return
    const paths = bare.slice(0, MOST_NAMED).map(({ path }) => path)
    throw new EmptyError(`${MAY_BE_UNMOUNTED} "${paths.join('" or "')}"`)
  }

  async #save(): Promise<void> {
    this.#lastRoot = this.root ?? this.#lastRoot
    const fault = await this.#saveVersion().catch(describeFault)
    // Each poll tries again.
    if (fault && fault !== this.#saveFault) this.#fault('listings', fault)
    this.#saveFault = fault || undefined
    await this.#index.save()
  }

  async #saveVersion(): Promise<void> {
    const { tree } = this
    const { ignoreFiles, mountPoints, folder } = this.#options.selection
    await ignoreFiles.save()
    if (!tree) return
    // First, since only the last version's paths can trace a mount point that has been renamed.
    await mountPoints.save(folder, (path) => !!nodeAt(tree, path) || isUnreadableAt(tree, path))
    await this.#last.save(this, tree)
  }

  #adopt(tree: DirectoryNode | undefined, isThorough: boolean): FolderChange {
    const { selection, life } = this.#options
    const { gone, come } = compareTrees(this.tree, tree)
    const change = this.replace(tree, selection, { gone, come })
    // This also covers a directory that went between its watch and its listing, and is in no tree.
    this.#watchers.keepOnly((path) => nodeAt(tree, path)?.kind === 'directory')
    // What is away, such as an unplugged disk, may come back unchanged.
    if (tree) {
      const isAllHere = this.unreadable.count === 0
      const removed = isAllHere ? gone : gone.filter(({ path }) => !isUnreadableAt(tree, path))
      // The index may also hold files that went unwatched, or were in a version that was held back.
      const prunesAll = isThorough && isAllHere
      const stale = new Set(prunesAll ? this.#index.stamps() : stampsOf(removed))
      for (const stamp of stampsOf(prunesAll ? nodesOf(tree) : come)) stale.delete(stamp)
      for (const stamp of stale) this.#index.delete(stamp)
      for (const path of selection.ignoreFiles.newlyDeleted())
        life.emit({ type: 'deleted-ignore-file', path })
    }
    for (const node of come) {
      if (node.kind === 'symlink' && node.remark) life.emit(node.remark)
      if (!('reason' in node)) continue
      const { kind: type, path, reason } = node
      life.emit(reason === BUSY ? { type: 'busy', path } : { type, path, reason })
    }
    return change
  }
}

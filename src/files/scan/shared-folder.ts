import { setMaxListeners } from 'node:events'
import type { Datastore } from 'interface-datastore'
import { Loop } from '../../runtime/loop.js'
import { describeFault } from '../io/faults.js'
import { restAfterWalk } from '../io/walk.js'
import { ChangeQueue } from './change-queue.js'
import { FileIndex } from './file-index.js'
import type { ScanProgress } from './scanner.js'
import type { Selection } from './selection.js'
import { type FolderChange, ServedVersion } from './served-version.js'
import {
  compareTrees,
  type DirectoryNode,
  nodeAt,
  nodesOf,
  pointsOutside,
  stampsOf,
} from './tree.js'
import { VersionScanner } from './version-scanner.js'
import { Watchers } from './watchers.js'

const LONGEST_REST_MS = 5_000
const POLL_INTERVAL_MS = 1_000

export type { FolderChange }

interface SharedFolderOptions {
  selection: Selection
  /** Keeps the index of hashed files. */
  store: Datastore
  rescanIntervalMs: number
  /** How long the folder must be quiet before a change is published. */
  settleMs: number
  /** The shortest rest between two polls. Default: a second. */
  pollIntervalMs?: number
  onChange(change: FolderChange): void
  /** Once for each thing that cannot be shared, until its state changes. */
  onSkipped(path: string, reason: string): void
  /** A link is never followed, but its text shows a path that the user did not choose to share. */
  onOutsideLink(path: string, target: string): void
  /** A link leads to something hidden or excluded, so for a reader it leads nowhere. */
  onDanglingLink(path: string, target: string): void
  /** Sharing goes on after each of these. For a `delay`, the reason is `delayedBy`. */
  onFault(source: 'index' | 'watcher' | 'folder' | 'delay', reason: string): void
}

/** A folder as IPFS content, kept up to date. File data is never copied. */
export class SharedFolder extends ServedVersion {
  /** Why the folder itself cannot be read, while it cannot. */
  goneBecause: string | undefined
  readonly #options: SharedFolderOptions
  readonly #queue: ChangeQueue
  readonly #watchers: Watchers
  readonly #scanner: VersionScanner
  readonly #stopper = new AbortController()
  readonly #index: FileIndex
  #running: Promise<unknown> = Promise.resolve()

  constructor(options: SharedFolderOptions) {
    super()
    this.#options = options
    this.#index = new FileIndex(options.store, (error) =>
      options.onFault('index', describeFault(error)),
    )
    this.#queue = new ChangeQueue(options.rescanIntervalMs, options.settleMs)
    this.#scanner = new VersionScanner({
      selection: options.selection,
      index: this.#index,
      queue: this.#queue,
      signal: this.#stopper.signal,
      onDirectory: (path) => this.#watchers.watch(path),
      onDelay: (reason) => options.onFault('delay', reason),
    })
    this.#watchers = new Watchers(options.selection, {
      onEvent: (path) => this.#queue.add(path),
      onFault: (error) => options.onFault('watcher', describeFault(error)),
    })
    setMaxListeners(0, this.#stopper.signal)
  }

  get progress(): ScanProgress {
    return this.#scanner.progress
  }

  /** A path and its fault, for as long as a passing fault keeps the root behind the disk. */
  get delayedBy(): string | undefined {
    return this.#scanner.delayedBy
  }

  /** Imports the folder. Rejects if the folder itself cannot be read, or on `stop`. */
  import(): Promise<void> {
    const importing = this.#import()
    this.#running = importing.catch(() => {})
    return importing
  }

  /** Reports each change since the import began, until `stop`. */
  async follow(): Promise<void> {
    const { selection, pollIntervalMs = POLL_INTERVAL_MS } = this.#options
    // No watcher tells of a swapped parent, or of a link that leads elsewhere.
    const moves = new Loop(
      { signal: this.#stopper.signal, firstDelayMs: pollIntervalMs },
      async () => {
        if (!this.tree || (await selection.hasMoved())) this.#suspect('')
        return pollIntervalMs
      },
    )
    const following = this.#follow(pollIntervalMs)
    this.#running = Promise.allSettled([following, moves.done])
    await following
  }

  async stop(): Promise<void> {
    this.#stopper.abort()
    await this.#running
    this.#watchers.close()
    await this.#index.save()
  }

  protected onMiss(path: string, hasOtherBytes: boolean): void {
    const file = nodeAt(this.tree, path)
    // The file's stamp may be as it was, so the stamp is forgotten.
    if (hasOtherBytes && file?.kind === 'file') this.#index.delete(file.stamp)
    this.#suspect(path)
  }

  /** An entry that keeps failing is left to its retries, which spare a sick disk. */
  #suspect(path: string): void {
    if (!this.#scanner.isUnread(path)) this.#queue.suspect(path)
  }

  async #import(): Promise<void> {
    await this.#index.load()
    this.#adopt(await this.#scanner.next(undefined, { changes: 'all', isRescan: false }), true)
    await this.#index.save()
  }

  async #follow(pollIntervalMs: number): Promise<void> {
    const { signal } = this.#stopper
    for (let restMs = 0, sawAll = true; ; ) {
      // Any look at everything counts as a poll, so a large folder is walked by its rescans alone.
      const walkMs = this.progress.hashedFiles === 0 ? this.#scanner.lastScanMs : 0
      if (sawAll) this.#queue.pollIn(Math.max(pollIntervalMs, restAfterWalk(walkMs, this.files)))
      const work = await this.#queue.take(restMs, signal)
      if (!work) return
      const before = this.tree
      const after = await this.#scanner.next(before, work).catch((error) => {
        if (signal.aborted) return before
        this.goneBecause = describeFault(error)
        if (before) this.#options.onFault('folder', this.goneBecause)
        return undefined
      })
      if (signal.aborted) return
      if (after) this.goneBecause = undefined
      sawAll = work.changes === 'all'
      const oldRoot = this.top?.link.id
      const change = this.#adopt(after, work.isRescan || !before)
      if (this.top?.link.id !== oldRoot) this.#options.onChange(change)
      await this.#index.save()
      // A large file that is written without end must not keep a core busy.
      restMs = Math.min(this.#scanner.lastScanMs / 2, LONGEST_REST_MS)
    }
  }

  #adopt(tree: DirectoryNode | undefined, isThorough: boolean): FolderChange {
    const { selection, onSkipped, onOutsideLink, onDanglingLink } = this.#options
    const { gone, come } = compareTrees(this.tree, tree)
    const change = this.replace(tree, selection, { gone, come })
    // This also covers a directory that went between its watch and its listing, and is in no tree.
    this.#watchers.keepOnly((path) => nodeAt(tree, path)?.kind === 'directory')
    // A folder that is away, such as an unplugged disk, may come back unchanged.
    if (tree) {
      // The index may also hold files that went unwatched, or were in a version that was held back.
      const stale = new Set(isThorough ? this.#index.stamps() : stampsOf(gone))
      for (const stamp of stampsOf(isThorough ? nodesOf(tree) : come)) stale.delete(stamp)
      for (const stamp of stale) this.#index.delete(stamp)
    }
    for (const node of come) {
      if (node.kind === 'skipped') onSkipped(node.path, node.reason)
      if (node.kind !== 'symlink') continue
      if (pointsOutside(node)) onOutsideLink(node.path, node.target)
      else if (node.isDangling) onDanglingLink(node.path, node.target)
    }
    return change
  }
}

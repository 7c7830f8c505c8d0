import { setMaxListeners } from 'node:events'
import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { type BlockId, cidOf } from '../../content/unixfs/block.js'
import { describeFault } from '../io/faults.js'
import type { BlockTable } from './block-table.js'
import { ChangeQueue, type Work } from './change-queue.js'
import { FileIndex } from './file-index.js'
import { patrol } from './polling.js'
import type { ScanProgress } from './scanner.js'
import type { Selection } from './selection.js'
import { type LeftOut, ServedVersion } from './served-version.js'
import {
  compareTrees,
  type DirectoryNode,
  nodeAt,
  nodesOf,
  pointsOutside,
  stampsOf,
  type TreeNode,
} from './tree.js'
import { VersionScanner } from './version-scanner.js'
import { Watchers } from './watchers.js'

const LONGEST_REST_MS = 5_000
const POLL_INTERVAL_MS = 1_000

export interface FolderChange {
  /** Undefined while the folder itself cannot be read. */
  root: CID | undefined
  added: readonly BlockId[]
  evicted: readonly BlockId[]
}

interface SharedFolderOptions {
  selection: Selection
  /** Keeps the index of hashed files. */
  store: Datastore
  rescanIntervalMs: number
  /** How long the folder must be quiet before a change is published. */
  settleMs: number
  /** The shortest rest of the `patrol`. Default: a second. */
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
export class SharedFolder {
  /** Why the folder itself cannot be read, while it cannot. */
  goneBecause: string | undefined
  readonly #options: SharedFolderOptions
  readonly #served = new ServedVersion()
  readonly #queue: ChangeQueue
  readonly #watchers: Watchers
  readonly #scanner: VersionScanner
  readonly #stopper = new AbortController()
  #index: FileIndex | undefined
  #running: Promise<unknown> = Promise.resolve()

  constructor(options: SharedFolderOptions) {
    this.#options = options
    this.#queue = new ChangeQueue(options.rescanIntervalMs, options.settleMs)
    this.#scanner = new VersionScanner({
      selection: options.selection,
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

  /** Of the scan that is under way, or else of the last one. */
  get progress(): ScanProgress & { isScanning: boolean } {
    return this.#scanner.progress
  }

  get root(): CID | undefined {
    return this.#served.root && cidOf(this.#served.root)
  }

  /** What `root` names: the folder, or the single file. */
  get top(): TreeNode | undefined {
    return nodeAt(this.#served.tree, this.#options.selection.onlyFile ?? '')
  }

  get files(): number {
    return this.#served.files
  }

  get bytes(): number {
    return this.#served.bytes
  }

  get blocks(): BlockTable {
    return this.#served.blocks
  }

  /** What should be shared and cannot be. What is hidden or excluded is not counted. */
  get leftOut(): LeftOut {
    return this.#served.leftOut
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
    const patrolling = patrol({
      selection: this.#options.selection,
      intervalMs: this.#options.pollIntervalMs ?? POLL_INTERVAL_MS,
      signal: this.#stopper.signal,
      tree: () => this.#served.tree,
      onDifference: (path) => this.#suspect(path),
    })
    const following = this.#follow()
    this.#running = Promise.allSettled([following, patrolling])
    await following
  }

  async stop(): Promise<void> {
    this.#stopper.abort()
    await this.#running
    this.#watchers.close()
    await this.#index?.save()
  }

  /** Where a block belongs, relative to the folder. */
  pathOf(id: BlockId): string | undefined {
    const [source] = this.blocks.sourcesOf(id)
    return source?.path
  }

  cidAt(path: string): CID | undefined {
    if (path === '') return this.root
    const node = nodeAt(this.#served.tree, path)
    return node === undefined || node.kind === 'skipped' ? undefined : cidOf(node.link)
  }

  /** Whether it is in the present version, or left of one that `peer` began to fetch. */
  has(id: BlockId, peer: string): boolean {
    return this.#served.has(id, peer)
  }

  /** A block's bytes, checked against its hash. Undefined if they are not there any more. */
  read(id: BlockId, peer: string): Promise<Uint8Array | undefined> {
    return this.#served.read(id, peer, this.#stopper.signal, (path, hasOtherBytes) => {
      const file = nodeAt(this.#served.tree, path)
      // The file's stamp may be as it was, so the stamp is forgotten.
      if (hasOtherBytes && file?.kind === 'file') this.#index?.delete(file.stamp)
      this.#suspect(path)
    })
  }

  /** An entry that keeps failing is left to its retries, which spare a sick disk. */
  #suspect(path: string): void {
    if (!this.#scanner.isStuck(path)) this.#queue.suspect(path)
  }

  async #import(): Promise<void> {
    const { store, onFault } = this.#options
    this.#index = await FileIndex.open(store, (error) => onFault('index', describeFault(error)))
    const work: Work = { changes: 'all', isRescan: false }
    this.#adopt(await this.#scanner.next(undefined, work, this.#index), work)
    await this.#index.save()
  }

  async #follow(): Promise<void> {
    const { signal } = this.#stopper
    const index = this.#index as FileIndex
    let restMs = 0
    for (;;) {
      const work = await this.#queue.take(restMs, signal)
      if (!work) return
      const before = this.#served.tree
      const after = await this.#scanner.next(before, work, index).catch((error) => {
        if (signal.aborted) return before
        this.goneBecause = describeFault(error)
        if (before) this.#options.onFault('folder', this.goneBecause)
        return undefined
      })
      if (signal.aborted) return
      if (after) this.goneBecause = undefined
      const oldRoot = this.#served.root
      const change = this.#adopt(after, work)
      if (this.#served.root?.id !== oldRoot?.id) this.#options.onChange(change)
      await index.save()
      // A large file that is written without end must not keep a core busy.
      restMs = Math.min(this.#scanner.lastScanMs / 2, LONGEST_REST_MS)
    }
  }

  #adopt(tree: DirectoryNode | undefined, { isRescan }: Work): FolderChange {
    const { selection, onSkipped, onOutsideLink, onDanglingLink } = this.#options
    const index = this.#index as FileIndex
    const before = this.#served.tree
    const { gone, come } = compareTrees(before, tree)
    const blocks = this.#served.replace(tree, selection, { gone, come })
    // This also covers a directory that went between its watch and its listing, and is in no tree.
    this.#watchers.keepOnly((path) => nodeAt(tree, path)?.kind === 'directory')
    // A folder that is away, such as an unplugged disk, may come back unchanged.
    if (tree) {
      // The index may also hold files that went unwatched, or were in a version that was held back.
      const isThorough = isRescan || !before
      const stale = new Set(isThorough ? index.stamps() : stampsOf(gone))
      for (const stamp of stampsOf(isThorough ? nodesOf(tree) : come)) stale.delete(stamp)
      for (const stamp of stale) index.delete(stamp)
    }
    for (const node of come) {
      if (node.kind === 'skipped') onSkipped(node.path, node.reason)
      if (node.kind !== 'symlink') continue
      if (pointsOutside(node)) onOutsideLink(node.path, node.target)
      else if (node.isDangling) onDanglingLink(node.path, node.target)
    }
    return { root: this.root, ...blocks }
  }
}

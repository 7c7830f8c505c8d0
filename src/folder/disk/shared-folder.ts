import { setMaxListeners } from 'node:events'
import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { type BlockId, cidOf, type FileBlock } from '../../content/unixfs/block.js'
import { BlockTable } from './block-table.js'
import { ChangeQueue } from './change-queue.js'
import type { Changes } from './changes.js'
import { describeFault } from './faults.js'
import { FileIndex } from './file-index.js'
import { readBlock } from './reading.js'
import { Scanner, type ScanProgress } from './scanner.js'
import type { Selection } from './selection.js'
import { blocksOf, compareTrees, type DirectoryNode, nodeAt, pointsOutside } from './tree.js'
import { Watchers } from './watchers.js'

const LONGEST_REST_MS = 5_000
const MISSING_FOLDER_RETRY_MS = 2_000
const MOST_SOURCES_TRIED = 8
const NO_PROGRESS = { files: 0, hashedFiles: 0, hashedBytes: 0 }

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
  onChange(change: FolderChange): void
  /** Once for each thing that cannot be shared, until its state changes. */
  onSkipped(path: string, reason: string): void
  /** A link is never followed, but its text shows a path that the user did not choose to share. */
  onOutsideLink(path: string, target: string): void
  /** Sharing goes on after each of these. */
  onFault(source: 'index' | 'watcher' | 'folder', reason: string): void
}

/** A folder as IPFS content, kept up to date. File data is never copied. */
export class SharedFolder {
  /** Of the scan that is under way, or else of the last one. */
  progress: ScanProgress & { isScanning: boolean } = { ...NO_PROGRESS, isScanning: false }
  files = 0
  bytes = 0
  readonly blocks = new BlockTable()
  readonly #options: SharedFolderOptions
  readonly #queue: ChangeQueue
  readonly #watchers: Watchers
  readonly #stopper = new AbortController()
  #index: FileIndex | undefined
  #tree: DirectoryNode | undefined
  #running: Promise<unknown> = Promise.resolve()

  constructor(options: SharedFolderOptions) {
    this.#options = options
    this.#queue = new ChangeQueue(options.rescanIntervalMs)
    this.#watchers = new Watchers(options.selection, {
      onEvent: (path) => this.#queue.add(path),
      onFault: (error) => options.onFault('watcher', describeFault(error)),
    })
    setMaxListeners(0, this.#stopper.signal)
  }

  get root(): CID | undefined {
    return this.#tree && cidOf(this.#tree.link)
  }

  /** Imports the folder. Rejects if the folder itself cannot be read, or on `stop`. */
  import(): Promise<void> {
    const importing = this.#import()
    this.#running = importing.catch(() => {})
    return importing
  }

  /** Reports each change since the import began, until `stop`. */
  follow(): Promise<void> {
    const following = this.#follow()
    this.#running = following.catch(() => {})
    return following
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

  /** A block's bytes, checked against its hash. Undefined if they are not there any more. */
  async read(id: BlockId): Promise<Uint8Array | undefined> {
    let tried = 0
    for (const source of this.blocks.sourcesOf(id)) {
      if ('bytes' in source) return source.bytes
      try {
        const bytes = await readBlock(this.#options.selection.absolute(source.path), source)
        if (bytes) return bytes
        this.#distrust(source)
      } catch {
        // The scan that is asked for next reports whatever is wrong with the file.
      }
      this.#queue.add(source.path)
      if (++tried === MOST_SOURCES_TRIED) break
    }
    return undefined
  }

  /** A write through a memory map can leave the stamp as it was, so the stamp is forgotten. */
  #distrust({ path }: FileBlock): void {
    const file = nodeAt(this.#tree, path)
    if (file?.kind === 'file') this.#index?.delete(file.stamp)
  }

  async #import(): Promise<void> {
    const { store, onFault } = this.#options
    this.#index = await FileIndex.open(store, (error) => onFault('index', describeFault(error)))
    this.#adopt(await this.#scan('all'))
    await this.#index.save()
  }

  async #follow(): Promise<void> {
    const { signal } = this.#stopper
    let restMs = 0
    for (;;) {
      const changes = await this.#queue.take(restMs, signal)
      if (!changes) return
      const startMs = performance.now()
      const before = this.#tree
      const after = await this.#scan(changes).catch((error) => {
        if (signal.aborted) return before
        if (before) this.#options.onFault('folder', describeFault(error))
        this.#queue.rescanWithin(MISSING_FOLDER_RETRY_MS)
        return undefined
      })
      if (signal.aborted) return
      const change = this.#adopt(after)
      if (after?.link.id !== before?.link.id) this.#options.onChange(change)
      await this.#index?.save()
      // A large file that is written without end must not keep a core busy.
      restMs = Math.min((performance.now() - startMs) / 2, LONGEST_REST_MS)
    }
  }

  async #scan(changes: Changes): Promise<DirectoryNode> {
    this.progress = { ...NO_PROGRESS, isScanning: true }
    const scanner = new Scanner({
      selection: this.#options.selection,
      index: this.#index as FileIndex,
      signal: this.#stopper.signal,
      progress: this.progress,
      onDirectory: (path) => this.#watchers.watch(path),
    })
    try {
      return await scanner.scan(this.#tree, changes)
    } finally {
      this.progress.isScanning = false
    }
  }

  /** Switches to a new tree in one step. */
  #adopt(tree: DirectoryNode | undefined): FolderChange {
    const index = this.#index as FileIndex
    const { gone, come } = compareTrees(this.#tree, tree)
    // With no earlier tree, the index may hold files that went while nothing was watching.
    const staleStamps = new Set(this.#tree ? [] : index.stamps())
    this.#tree = tree
    // This also covers a directory that went between its watch and its listing, and is in no tree.
    this.#watchers.keepOnly((path) => nodeAt(tree, path)?.kind === 'directory')
    for (const node of gone) {
      if (node.kind !== 'file') continue
      this.files--
      this.bytes -= node.sizeBytes
      staleStamps.add(node.stamp)
    }
    for (const node of come) {
      if (node.kind === 'file') {
        this.files++
        this.bytes += node.sizeBytes
        staleStamps.delete(node.stamp)
      } else if (node.kind === 'skipped') {
        this.#options.onSkipped(node.path, node.reason)
      } else if (node.kind === 'symlink' && pointsOutside(node)) {
        this.#options.onOutsideLink(node.path, node.target)
      }
    }
    // A folder that is away, such as an unplugged disk, may come back unchanged.
    if (tree) for (const stamp of staleStamps) index.delete(stamp)
    return {
      root: this.root,
      ...this.blocks.replace(gone.flatMap(blocksOf), come.flatMap(blocksOf)),
    }
  }
}

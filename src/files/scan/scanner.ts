import type { BigIntStats } from 'node:fs'
import { readlink } from 'node:fs/promises'
import type { BlockId } from '../../content/unixfs/block.js'
import { layOutDirectory } from '../../content/unixfs/directory-layout.js'
import { chunkCount, layOutFile, layOutSymlink } from '../../content/unixfs/file-layout.js'
import { type Calls, POOLED } from '../io/calls.js'
import {
  describeFault,
  isPassing,
  isShortage,
  SPECIAL_FILE,
  UnshareableError,
} from '../io/faults.js'
import { hashFile } from '../io/reading.js'
import { type Changes, changesAt } from './changes.js'
import { type FileIndex, isSameState, stampOf } from './file-index.js'
import type { Selection } from './selection.js'
import { childPath, type DirectoryNode, type FileNode, nodesOf, type TreeNode } from './tree.js'

const FILES_AT_ONCE = 8
const ECHO = 'each new root is written to it, which would make another without end'

export interface ScanProgress {
  /** Looked at so far. */
  files: number
  /** Of those, the ones that had to be read. */
  hashedFiles: number
  hashedBytes: number
}

interface ScanOptions {
  selection: Selection
  index: FileIndex
  signal: AbortSignal
  /** Also read the files whose hashes are provisional. */
  isRescan: boolean
  /** Open one file at a time, since descriptors or memory may be short. */
  isFrugal: boolean
  /** See `Echoes`. */
  echoes: ReadonlySet<string>
  /** Counted up as the scan goes. */
  progress: ScanProgress
  /** Called before a directory is listed, so that a watcher misses nothing that follows. */
  onDirectory(path: string): void
}

/** One pass over the changed parts of a folder. */
export class Scanner {
  /** The entries that met a passing fault. Each is in the tree as it was before. */
  readonly faults = new Map<string, unknown>()
  /** The latest change time of all that was looked at, short of the future. */
  lastWriteMs = 0
  readonly #options: ScanOptions
  readonly #inMemory = new Map<bigint, boolean>()
  /** Of the changed files that have several names. */
  readonly #linkedInodes = new Set<number>()

  constructor(options: ScanOptions) {
    this.#options = options
  }

  /**
   * Returns `previous` itself when nothing differs.
   *
   * @throws In a shortage, and when the folder itself cannot be read.
   */
  async scan(previous: DirectoryNode | undefined, changes: Changes): Promise<DirectoryNode> {
    const tree = await this.#directory('', '', previous, changes)
    if (changes === 'all' || this.#linkedInodes.size === 0) return tree
    // A watcher reports only the name that was written to.
    const otherNames = [...nodesOf(tree)]
      .filter((node) => node.kind === 'file' && this.#linkedInodes.has(node.inode))
      .map(({ path }) => path)
    return this.#directory('', '', tree, changesAt(otherNames))
  }

  async #directory(
    name: string,
    path: string,
    previous: DirectoryNode | undefined,
    changes: Changes,
  ): Promise<DirectoryNode> {
    const { selection, signal, isFrugal, onDirectory } = this.#options
    const named = previous && changes !== 'all' ? changes : undefined
    if (!named) onDirectory(path)
    const listed = named ? new Map<string, Calls>() : await selection.list(path)
    const names =
      named?.keys() ?? new Set([...listed.keys(), ...(previous?.children.keys() ?? [])]).keys()

    let changed: Map<string, TreeNode> | undefined
    const update = async (child: string, look: Look): Promise<void> => {
      const before = previous?.children.get(child)
      const at = { name: child, path: childPath(path, child) }
      const after = await look(at, before).catch((error) => {
        signal.throwIfAborted()
        if (isShortage(error)) throw error
        if (isPassing(error)) {
          this.faults.set(at.path, error)
          return before ?? skipped(at, describeFault(error), before)
        }
        // What a watcher names may simply have been deleted. What was just listed has vanished.
        const isDeleted = error.code === 'ENOENT' && !listed.has(child)
        return isDeleted ? undefined : skipped(at, describeFault(error, child), before)
      })
      if (after === before) return
      changed ??= new Map(previous?.children)
      if (after) changed.set(child, after)
      else changed.delete(child)
    }

    // Directories are entered one at a time, which bounds the open files and buffers.
    const directories: string[] = []
    const lookAtEntry: Look = async (at, before) => {
      if (!selection.includes(at.path)) return undefined
      const calls = listed.get(at.name) ?? POOLED
      const stats = await calls.lstat(selection.absolute(at.path))
      const writtenMs = Number(stats.ctimeMs)
      if (writtenMs > this.lastWriteMs && writtenMs <= Date.now()) this.lastWriteMs = writtenMs
      if (!stats.isDirectory()) return this.#leaf(at, stats, before, calls)
      directories.push(at.name)
      return before
    }
    const width = isFrugal ? 1 : FILES_AT_ONCE
    await inParallel(names, width, signal, (child) => update(child, lookAtEntry))
    for (const child of directories) {
      await update(child, (at, before) => {
        const known = before?.kind === 'directory' ? before : undefined
        return this.#directory(at.name, at.path, known, named?.get(child) ?? 'all')
      })
    }

    if (previous && !changed) return previous
    const children = changed ?? new Map<string, TreeNode>()
    const entries = [...children.values()].filter((child) => child.kind !== 'skipped')
    const layout = await layOutDirectory(path, entries, previous?.layout)
    return { kind: 'directory', name, path, link: layout.link, children, layout }
  }

  async #leaf(
    at: Place,
    stats: BigIntStats,
    before: TreeNode | undefined,
    calls: Calls,
  ): Promise<TreeNode> {
    const { selection, echoes } = this.#options
    if (echoes.has(at.path)) throw new UnshareableError(ECHO)
    if (stats.isFile()) return this.#file(at, stats, before, calls)
    if (!stats.isSymbolicLink()) throw new UnshareableError(SPECIAL_FILE)
    const bytes = await readlink(selection.absolute(at.path), 'buffer')
    const layout = layOutSymlink(at.path, bytes)
    if (before?.kind === 'symlink' && before.link.id === layout.link.id) return before
    const target = bytes.toString()
    const isDangling = await selection.leavesOutTargetOf(at.path, target)
    return { kind: 'symlink', ...at, target, isDangling, ...layout }
  }

  async #file(
    at: Place,
    listed: BigIntStats,
    before: TreeNode | undefined,
    calls: Calls,
  ): Promise<FileNode> {
    const { name, path } = at
    this.#options.progress.files++
    const { stats, stamp, chunks } = await this.#chunksOf(path, listed, calls)
    if (before?.kind === 'file' && before.stamp === stamp) {
      if (chunks.every((id, chunk) => id === before.blocks[chunk]?.id)) return before
    }
    const inode = Number(stats.ino)
    if (stats.nlink > 1n) this.#linkedInodes.add(inode)
    const sizeBytes = Number(stats.size)
    const { link, blocks } = layOutFile(path, sizeBytes, chunks)
    return { kind: 'file', name, path, stamp, inode, sizeBytes, link, blocks, nameHash: undefined }
  }

  async #chunksOf(path: string, stats: BigIntStats, calls: Calls): Promise<Chunks> {
    const { selection, index, signal, progress, isRescan } = this.#options
    const knownStamp = stampOf(path, stats)
    const known = index.get(knownStamp)
    const isDue = isRescan && index.isProvisional(knownStamp)
    if (!isDue && known?.length === chunkCount(Number(stats.size))) {
      return { stats, stamp: knownStamp, chunks: known }
    }
    const hashed = await hashFile(selection.absolute(path), {
      signal,
      calls,
      flush: isDue,
      inMemory: this.#inMemory,
      onBytes(count) {
        progress.hashedBytes += count
      },
    })
    progress.hashedFiles++
    const stamp = isSameState(stats, hashed.stats) ? knownStamp : stampOf(path, hashed.stats)
    if (hashed.isOfItsStats) await index.set(stamp, hashed.chunks, hashed.isProvisional)
    return { stats: hashed.stats, stamp, chunks: hashed.chunks }
  }
}

type Chunks = { stats: BigIntStats; stamp: string; chunks: readonly BlockId[] }
type Place = Pick<TreeNode, 'name' | 'path'>
type Look = (at: Place, before: TreeNode | undefined) => Promise<TreeNode | undefined>

function skipped(at: Place, reason: string, before: TreeNode | undefined): TreeNode {
  const isKnown = before?.kind === 'skipped' && before.reason === reason
  return isKnown ? before : { kind: 'skipped', ...at, reason }
}

/** Ends only when every worker has, so that nothing is still reading after an abort. */
async function inParallel<Item>(
  items: IterableIterator<Item>,
  width: number,
  signal: AbortSignal,
  handle: (item: Item) => Promise<void>,
): Promise<void> {
  const work = async (): Promise<void> => {
    for (const item of items) {
      signal.throwIfAborted()
      await handle(item)
    }
  }
  const results = await Promise.allSettled(Array.from({ length: width }, work))
  for (const result of results) if (result.status === 'rejected') throw result.reason
}

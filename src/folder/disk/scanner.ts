import type { BigIntStats } from 'node:fs'
import { lstat, readlink } from 'node:fs/promises'
import { layOutDirectory } from '../../content/unixfs/directory-layout.js'
import { chunkCount, layOutFile, layOutSymlink } from '../../content/unixfs/file-layout.js'
import type { Changes } from './changes.js'
import { describeFault, SPECIAL_FILE } from './faults.js'
import { type FileIndex, stampOf } from './file-index.js'
import { hashFile, listDirectory } from './reading.js'
import type { Selection } from './selection.js'
import { childPath, type DirectoryNode, type FileNode, type TreeNode } from './tree.js'

const FILES_AT_ONCE = 8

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
  /** Counted up as the scan goes. */
  progress: ScanProgress
  /** Called before a directory is listed, so that a watcher misses nothing that follows. */
  onDirectory(path: string): void
}

/** One pass over the changed parts of a folder. */
export class Scanner {
  readonly #options: ScanOptions

  constructor(options: ScanOptions) {
    this.#options = options
  }

  /**
   * Returns `previous` itself when nothing differs.
   *
   * @throws When the folder itself cannot be read. Whatever fails below it is only skipped.
   */
  async scan(previous: DirectoryNode | undefined, changes: Changes): Promise<DirectoryNode> {
    const stats = await lstat(this.#options.selection.folder)
    if (!stats.isDirectory()) throw new Error('it is not a directory')
    return this.#directory('', '', previous, changes)
  }

  async #directory(
    name: string,
    path: string,
    previous: DirectoryNode | undefined,
    changes: Changes,
  ): Promise<DirectoryNode> {
    const { selection, signal, onDirectory } = this.#options
    const named = previous && changes !== 'all' ? changes : undefined
    if (!named) onDirectory(path)
    const listed = new Set(named ? [] : await listDirectory(selection.absolute(path)))
    const names = named?.keys() ?? new Set([...listed, ...(previous?.children.keys() ?? [])]).keys()

    let changed: Map<string, TreeNode> | undefined
    const update = async (child: string, look: Look): Promise<void> => {
      const before = previous?.children.get(child)
      const at = { name: child, path: childPath(path, child) }
      const after = await look(at, before).catch((error) => {
        signal.throwIfAborted()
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
      const stats = await lstat(selection.absolute(at.path), { bigint: true })
      if (!stats.isDirectory()) return this.#leaf(at, stats, before)
      directories.push(at.name)
      return before
    }
    await inParallel(names, signal, (child) => update(child, lookAtEntry))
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

  async #leaf(at: Place, stats: BigIntStats, before: TreeNode | undefined): Promise<TreeNode> {
    if (stats.isFile()) return this.#file(at, stats, before)
    if (!stats.isSymbolicLink()) throw new Error(SPECIAL_FILE)
    const target = await readlink(this.#options.selection.absolute(at.path), 'buffer')
    const layout = layOutSymlink(at.path, target)
    const isSame = before?.kind === 'symlink' && before.link.id === layout.link.id
    return isSame ? before : { kind: 'symlink', ...at, target: target.toString(), ...layout }
  }

  async #file(at: Place, stats: BigIntStats, before: TreeNode | undefined): Promise<FileNode> {
    const { selection, index, signal, progress } = this.#options
    const { name, path } = at
    progress.files++
    let stamp = stampOf(path, stats)
    let sizeBytes = Number(stats.size)
    let chunks = index.get(stamp)
    if (chunks && before?.kind === 'file' && before.stamp === stamp) {
      if (chunks.every((id, chunk) => id === before.blocks[chunk]?.id)) return before
    }
    if (chunks?.length !== chunkCount(sizeBytes)) {
      const onBytes = (count: number): void => {
        progress.hashedBytes += count
      }
      const hashed = await hashFile(selection.absolute(path), { signal, onBytes })
      progress.hashedFiles++
      stamp = stampOf(path, hashed.stats)
      sizeBytes = Number(hashed.stats.size)
      chunks = hashed.chunks
      await index.set(stamp, chunks)
    }
    const { link, blocks } = layOutFile(path, sizeBytes, chunks)
    return { kind: 'file', name, path, stamp, sizeBytes, link, blocks, nameHash: undefined }
  }
}

type Place = Pick<TreeNode, 'name' | 'path'>
type Look = (at: Place, before: TreeNode | undefined) => Promise<TreeNode | undefined>

function skipped(at: Place, reason: string, before: TreeNode | undefined): TreeNode {
  const isKnown = before?.kind === 'skipped' && before.reason === reason
  return isKnown ? before : { kind: 'skipped', ...at, reason }
}

/** Ends only when every worker has, so that nothing is still reading after an abort. */
async function inParallel<Item>(
  items: IterableIterator<Item>,
  signal: AbortSignal,
  handle: (item: Item) => Promise<void>,
): Promise<void> {
  const work = async (): Promise<void> => {
    for (const item of items) {
      signal.throwIfAborted()
      await handle(item)
    }
  }
  const results = await Promise.allSettled(Array.from({ length: FILES_AT_ONCE }, work))
  for (const result of results) if (result.status === 'rejected') throw result.reason
}

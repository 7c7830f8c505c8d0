import type { BigIntStats } from 'node:fs'
import { readlink } from 'node:fs/promises'
import { layOutDirectory } from '../../content/unixfs/directory-layout.js'
import { chunkCount, layOutFile, layOutSymlink } from '../../content/unixfs/file-layout.js'
import { keptMode } from '../../content/unixfs/modes.js'
import {
  codeOf,
  describeFault,
  isPassing,
  isShortage,
  isUnreadable,
  SPECIAL_FILE,
  UnshareableError,
} from '../io/faults.js'
import { hashFile } from '../io/reading.js'
import { identityOf, isSameState, namedStampOf } from '../io/stamps.js'
import { type Found, joinPath, walk } from '../io/walk.js'
import { type ChangeQueue, type Changes, type Work, withChange } from './change-queue.js'
import type { FileIndex } from './file-index.js'
import type { LastVersion } from './last-version.js'
import { OWN_LOG } from './own-logs.js'
import type { FreshFiles } from './resting.js'
import type { Selection } from './selection.js'
import { type DirectoryNode, type FileNode, nodesOf, type TreeNode } from './tree.js'

const FILES_AT_ONCE = 8
const LOG = 'each new root is written to it, which would make another without end'
export const NO_PROGRESS = { files: 0, hashedFiles: 0, hashedBytes: 0, begunBytes: 0 }
const TOP = { name: '', path: '', formerPath: '' }

export interface ScanProgress {
  /** Looked at so far. */
  files: number
  /** Of those, the ones that had to be read. */
  hashedFiles: number
  hashedBytes: number
  /** The size of the files whose hashing has begun. */
  begunBytes: number
  /** A poll counts only once it reads a file. */
  isScanning: boolean
}

export interface ScannerOptions {
  selection: Selection
  index: FileIndex
  last: LastVersion
  queue: ChangeQueue
  /** The folder is shared even if it is a bare mount point. */
  allowEmpty?: boolean
  signal: AbortSignal
  /** The files that are left out because the roots are written to them. */
  logs: ReadonlySet<string>
  /** Is told of each new state of a file. */
  fresh: FreshFiles
  /** Called before a directory is listed, so that a watcher misses nothing that follows. */
  onDirectory(path: string): void
}

export interface Scan {
  tree: DirectoryNode
  /** The entries that met a passing fault. Each is in the tree as it was before. */
  faults: Map<string, unknown>
  /** The latest change time of all that was looked at, short of the future. Busy files do not count. */
  lastWriteMs: number
}

interface Traced extends Found {
  /** Where the last version had it, or would have. It differs from `path` after a rename. */
  formerPath: string
}

/** One pass over the changed parts of a folder. */
export class Scanner {
  readonly progress: ScanProgress
  readonly #options: ScannerOptions
  readonly #work: Work
  readonly #width: number
  readonly #faults = new Map<string, unknown>()
  readonly #inMemory = new Map<bigint, boolean>()
  /** Of the changed files that have several names. */
  readonly #linkedInodes = new Set<number>()
  #lastWriteMs = 0

  /** @param isFrugal Open one file at a time, since descriptors or memory may be short. */
  constructor(options: ScannerOptions, work: Work, isFrugal: boolean) {
    this.#options = options
    this.#work = work
    this.progress = { ...NO_PROGRESS, isScanning: !work.isPoll }
    this.#width = isFrugal ? 1 : FILES_AT_ONCE
  }

  /**
   * The tree is `previous` itself when nothing differs.
   *
   * @throws In a shortage, and when the folder itself cannot be read.
   */
  async scan(previous: DirectoryNode | undefined): Promise<Scan> {
    try {
      let tree = await this.#directory(TOP, previous, this.#work.changes)
      if (this.#work.changes !== 'all' && this.#linkedInodes.size > 0) {
        // A watcher reports only the name that was written to.
        const otherNames = [...nodesOf(tree)]
          .filter((node) => node.kind === 'file' && this.#linkedInodes.has(node.inode))
          .map(({ path }) => path)
        tree = await this.#directory(TOP, tree, otherNames.reduce(withChange, new Map()))
      }
      return { tree, faults: this.#faults, lastWriteMs: this.#lastWriteMs }
    } finally {
      this.progress.isScanning = false
    }
  }

  async #directory(
    { name, path, stats, formerPath }: Pick<Traced, 'name' | 'path' | 'stats' | 'formerPath'>,
    previous: DirectoryNode | undefined,
    changes: Changes,
  ): Promise<DirectoryNode> {
    const { selection, allowEmpty, signal, onDirectory } = this.#options
    const named = previous && changes !== 'all' ? changes : undefined
    if (formerPath !== path)
      selection.mountPoints.move(selection.absolute(formerPath), selection.absolute(path))
    if (!named) await selection.requireMounted(path, allowEmpty)
    if (!previous || !(named || this.#work.isPoll)) onDirectory(path)
    const known = (named ?? previous?.children)?.keys()
    const options = { signal, width: this.#width, known, onlyKnown: named !== undefined }
    let changed: Map<string, TreeNode> | undefined
    await walk(selection, path, options, async (listed) => {
      const found = Object.assign(listed, { formerPath: this.#formerPathOf(listed, formerPath) })
      const before = previous?.children.get(found.name)
      const after = await this.#entry(found, before, named?.get(found.name)).catch((error) =>
        this.#afterFault(found, before, error),
      )
      if (after === before) return
      changed ??= new Map(previous?.children)
      if (after) changed.set(found.name, after)
      else changed.delete(found.name)
    })
    // The folder itself has no stats here, and so no mode.
    const mode = stats && keptMode(Number(stats.mode), true, selection.modes)
    const identity = stats && identityOf(stats)
    if (previous && !changed && previous.mode === mode && previous.identity === identity)
      return previous
    const children = changed ?? previous?.children ?? new Map<string, TreeNode>()
    const entries = [...children.values()].filter((child) => child.kind !== 'skipped')
    const layout = await layOutDirectory(path, entries, previous?.layout, mode)
    return { kind: 'directory', name, path, link: layout.link, children, mode, layout, identity }
  }

  #formerPathOf({ name, path, stats }: Found, formerParent: string): string {
    // Some disks have no inode numbers.
    const known = stats?.ino && this.#options.last.formerPaths.of(path, identityOf(stats))
    return known || joinPath(formerParent, name)
  }

  async #entry(
    found: Traced,
    before: TreeNode | undefined,
    changes: Changes = 'all',
  ): Promise<TreeNode | undefined> {
    const { selection, logs, queue } = this.#options
    const { name, path, stats, error } = found
    if (error) throw error
    if (!stats) return undefined
    const writtenMs = Number(stats.ctimeMs)
    if (writtenMs > this.#lastWriteMs && writtenMs <= Date.now() && !queue.isBusy(path))
      this.#lastWriteMs = writtenMs
    if (stats.isDirectory())
      return this.#directory(found, before?.kind === 'directory' ? before : undefined, changes)
    if (logs.has(path)) throw new UnshareableError(LOG)
    if (selection.ownLogs.has(path, stats)) throw new UnshareableError(OWN_LOG)
    if (stats.isFile()) return this.#file(found, stats, before)
    if (!stats.isSymbolicLink()) throw new UnshareableError(SPECIAL_FILE)
    const bytes = await readlink(selection.absolute(path), 'buffer')
    const layout = layOutSymlink(path, bytes)
    if (before?.kind === 'symlink' && before.link.id === layout.link.id) return before
    const remark = await selection.remarkOnLink(path, bytes.toString())
    return { kind: 'symlink', name, path, remark, ...layout }
  }

  async #afterFault(
    found: Traced,
    before: TreeNode | undefined,
    error: unknown,
  ): Promise<TreeNode | undefined> {
    const { name, path, formerPath, stats, isListed } = found
    const { last, signal } = this.#options
    signal.throwIfAborted()
    if (isShortage(error)) throw error
    if (isPassing(error)) this.#faults.set(path, error)
    // What a watcher names may simply have been deleted. What was just listed has vanished.
    if (codeOf(error) === 'ENOENT' && !isListed) return undefined
    const reason = describeFault(error, name)
    if (before && (isPassing(error) || ('reason' in before && before.reason === reason)))
      return before
    const wasShared = (isPassing(error) || isUnreadable(error)) && before?.kind !== 'skipped'
    const moved = wasShared && formerPath !== path ? await last.linkAt(formerPath) : undefined
    const link = wasShared && (moved ?? before?.link ?? (await last.linkAt(path)))
    return link
      ? { kind: 'unreadable', name, path, reason, link, identity: stats && identityOf(stats) }
      : { kind: 'skipped', name, path, reason }
  }

  async #file(found: Found, stats: BigIntStats, before: TreeNode | undefined): Promise<FileNode> {
    const { selection, index, fresh, signal } = this.#options
    const { name, path, calls } = found
    const seenAtMs = Date.now()
    this.progress.files++
    let stamp = isStateOf(before, stats) ? before.stamp : namedStampOf(path, stats)
    let chunks = index.get(stamp)
    const flush = this.#work.isRescan && index.isProvisional(stamp)
    if (flush || chunks?.length !== chunkCount(Number(stats.size))) {
      this.progress.isScanning = true
      this.progress.begunBytes += Number(stats.size)
      const onBytes = (count: number) => (this.progress.hashedBytes += count)
      const options = { signal, calls, flush, inMemory: this.#inMemory, onBytes }
      const hashed = await hashFile(selection.absolute(path), options)
      this.progress.hashedFiles++
      if (!isSameState(stats, hashed.stats)) stamp = namedStampOf(path, hashed.stats)
      stats = hashed.stats
      chunks = hashed.chunks
      if (hashed.isOfItsStats) await index.set(stamp, chunks, hashed.isProvisional)
    }
    if (before?.kind === 'file' && before.stamp === stamp) {
      if (stats.size === 0n || chunks.every((id, chunk) => id === before.blocks[chunk]?.id))
        return before
    }
    const inode = Number(stats.ino)
    if (stats.nlink > 1n) this.#linkedInodes.add(inode)
    const sizeBytes = Number(stats.size)
    const mode = keptMode(Number(stats.mode), false, selection.modes)
    const { link, blocks } = layOutFile(path, sizeBytes, chunks, mode)
    const node: FileNode = {
      kind: 'file',
      name,
      path,
      stamp,
      mtimeNs: stats.mtimeNs,
      ctimeNs: stats.ctimeNs,
      inode,
      sizeBytes,
      mode,
      link,
      blocks,
      nameHash: undefined,
    }
    await fresh.note(node, stats, seenAtMs)
    return node
  }
}

function isStateOf(node: TreeNode | undefined, stats: BigIntStats): node is FileNode {
  if (node?.kind !== 'file' || !Number.isSafeInteger(node.inode)) return false
  const hasSameTimes = node.ctimeNs === stats.ctimeNs && node.mtimeNs === stats.mtimeNs
  return hasSameTimes && node.inode === Number(stats.ino) && node.sizeBytes === Number(stats.size)
}

import type { BigIntStats } from 'node:fs'
import { NO_CONTENT } from '../../content/unixfs/block.js'
import { POOLED } from '../io/disk.js'
import { shareThread } from '../io/walk.js'
import { type Writer, writersWithin } from '../io/writers.js'
import type { LastVersion } from './last-version.js'
import { readEnd } from './resting.js'
import type { Selection } from './selection.js'
import { compareTrees, type DirectoryNode, type FileNode, nodeAt, type TreeNode } from './tree.js'

// `pg_dump > dump.sql` empties its file and may then pause for any time, so no rest shows that it
// is done. Were such a state published, every mirror would give up its good copy for it.
// `server > app.log` does just the same and never ends, so only its name or time can tell it.

const LOG_NAME = /(^|[._-])log(\.txt)?$/i
/** How long a writer may have nothing to show. A minute, by default. */
const SETTLES_OF_A_PAUSE = 30
/** 10 kB a second. Copies and downloads are faster, and most logs are slower. */
const SLOWEST_COPY_BYTES_PER_MS = 10
/** No dump should take this long. */
const LONGEST_REWRITE_MS = 24 * 3_600_000

interface Change {
  /** What was shared before it began. Undefined for a new file, and at the start. */
  earlier: TreeNode | undefined
  isNew: boolean
  sinceMs: number
}

/** Tells the files that are new or have lost their shared content, and are not whole yet. */
export class Rewrites {
  readonly #selection: Selection
  readonly #last: LastVersion
  readonly #pauseMs: number
  /** Of the files whose present state is in no version yet. */
  readonly #changes = new Map<string, Change>()
  /** Taken for logs, since they stayed open. No reader has a whole copy of them to lose. */
  readonly #logs = new Set<string>()

  constructor(selection: Selection, last: LastVersion, settleMs: number) {
    this.#selection = selection
    this.#last = last
    this.#pauseMs = SETTLES_OF_A_PAUSE * settleMs
  }

  /** Call it with each version. Gives the paths that are still held back. */
  keepBusyOf(tree: DirectoryNode): string[] {
    for (const path of this.#changes.keys()) {
      if (nodeAt(tree, path)?.kind !== 'unreadable') this.#changes.delete(path)
    }
    for (const path of this.#logs) if (!nodeAt(tree, path)) this.#logs.delete(path)
    return [...this.#changes.keys()]
  }

  async unfinishedIn(tree: DirectoryNode, before: DirectoryNode | undefined): Promise<FileNode[]> {
    const unfinished: FileNode[] = []
    let writers: Map<string, Writer> | undefined
    for (const node of compareTrees(before, tree).come) {
      if (node.kind !== 'file' || LOG_NAME.test(node.name)) continue
      const change = this.#changes.get(node.path) ?? {
        earlier: nodeAt(before, node.path),
        isNew: before ? !nodeAt(before, node.path) : !this.#last.hasFiles,
        sinceMs: performance.now(),
      }
      this.#changes.set(node.path, change)
      writers ??= await writersWithin(this.#selection.folder)
      const writer = writers.get(this.#selection.absolute(node.path))
      if (writer !== 'replaces') this.#logs.delete(node.path)
      if (writer === 'appends') continue
      // A writer may have ended after the file was read. What was read is then no log, but a part.
      const isOpen = !!writer || (!!before && (await this.#hasChanged(node)))
      if (!isOpen && node.sizeBytes > 0) continue
      const leftMs = await this.#timeLeftMs(node, change, isOpen)
      if (leftMs === undefined) continue
      if (leftMs > 0) unfinished.push(node)
      else if (writer) this.#logs.add(node.path)
    }
    return unfinished
  }

  /** For how much longer a file that is open or empty is held back. Undefined if it has no cause. */
  async #timeLeftMs(node: FileNode, change: Change, isOpen: boolean): Promise<number | undefined> {
    const heldMs = performance.now() - change.sinceMs
    const since = (ns = 0n) => Math.max(heldMs, ns > 0n ? Date.now() - Number(ns / 1_000_000n) : 0)
    const hasLost = !change.isNew && (await this.#hasLostContent(node, change))
    // Its writer may be one that cannot be seen, such as another user's.
    if (!isOpen) return hasLost ? this.#pauseMs - since(node.ctimeNs) : undefined
    const copyMs = this.#pauseMs + node.sizeBytes / SLOWEST_COPY_BYTES_PER_MS
    const limitMs = Math.min(copyMs, LONGEST_REWRITE_MS)
    if (hasLost) return (this.#logs.has(node.path) ? limitMs : LONGEST_REWRITE_MS) - heldMs
    return change.isNew ? limitMs - since((await this.#look(node))?.birthtimeNs) : undefined
  }

  async #hasChanged(node: FileNode): Promise<boolean> {
    const stats = await this.#look(node)
    return !!stats && stats.ctimeNs !== node.ctimeNs
  }

  async #look({ path }: FileNode): Promise<BigIntStats | undefined> {
    await shareThread()
    try {
      return await (this.#selection.calls ?? POOLED).lstat(this.#selection.absolute(path))
    } catch {
      return undefined
    }
  }

  async #hasLostContent(node: FileNode, change: Change): Promise<boolean> {
    const { earlier } = change
    if (earlier?.kind === 'skipped') return false
    if (earlier?.kind === 'file')
      return earlier.sizeBytes > 0 && !(await readEnd(this.#selection, earlier))
    // Of an earlier run's file, only the link is known.
    const link = earlier?.link ?? (await this.#last.linkAt(node.path))
    change.isNew = link === undefined
    return !!link && (link.id === NO_CONTENT.id || node.link.totalBytes < link.totalBytes)
  }
}

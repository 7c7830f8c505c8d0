import { lstat } from 'node:fs/promises'
import { writersWithin } from '../io/writers.js'
import type { LastVersion } from './last-version.js'
import { NO_CONTENT, readEnd } from './resting.js'
import type { Selection } from './selection.js'
import { compareTrees, type DirectoryNode, type FileNode, nodeAt, type TreeNode } from './tree.js'

// `pg_dump > dump.sql` empties its file and may then pause for any time, so no rest shows that it
// is done. Were such a state published, every mirror would give up its good copy for it.

/** For a writer that cannot be seen, such as another user's. A minute, by default. */
const SETTLES_OF_AN_EMPTIED_FILE = 30
/** `server > log` never closes its file. No dump should take this long. */
const LONGEST_REWRITE_MS = 24 * 3_600_000

interface Change {
  /** What was shared before it began. Undefined for a new file, and at the start. */
  earlier: TreeNode | undefined
  isNew: boolean
  sinceMs: number
}

/** Tells the files that have lost the content which was shared, and do not have their new one yet. */
export class Rewrites {
  readonly #selection: Selection
  readonly #last: LastVersion
  readonly #emptiedRestMs: number
  /** Of the files whose present state is in no version yet. */
  readonly #changes = new Map<string, Change>()

  constructor(selection: Selection, last: LastVersion, settleMs: number) {
    this.#selection = selection
    this.#last = last
    this.#emptiedRestMs = SETTLES_OF_AN_EMPTIED_FILE * settleMs
  }

  /** Call it with each version. Gives the paths that are still held back. */
  keepBusyOf(tree: DirectoryNode): string[] {
    for (const path of this.#changes.keys()) {
      if (nodeAt(tree, path)?.kind !== 'unreadable') this.#changes.delete(path)
    }
    return [...this.#changes.keys()]
  }

  async unfinishedIn(tree: DirectoryNode, before: DirectoryNode | undefined): Promise<FileNode[]> {
    const unfinished: FileNode[] = []
    let writers: Awaited<ReturnType<typeof writersWithin>> | undefined
    for (const node of compareTrees(before, tree).come) {
      if (node.kind !== 'file') continue
      const change = this.#changes.get(node.path) ?? {
        earlier: nodeAt(before, node.path),
        isNew: before ? !nodeAt(before, node.path) : !this.#last.hasFiles,
        sinceMs: performance.now(),
      }
      this.#changes.set(node.path, change)
      const heldMs = performance.now() - change.sinceMs
      if (change.isNew || heldMs > LONGEST_REWRITE_MS) continue
      writers ??= await writersWithin(this.#selection.folder)
      const writer = writers.get(this.#selection.absolute(node.path))
      if (writer === 'appends') continue
      const ageMs = Math.max(heldMs, Date.now() - Number(node.ctimeNs / 1_000_000n))
      const isJustEmptied = node.sizeBytes === 0 && ageMs < this.#emptiedRestMs
      // A writer may have ended after the file was read. What was read is then no log, but a part.
      const isOpen = writer || isJustEmptied || (before && (await this.#hasChanged(node)))
      if (isOpen && (await this.#hasLostContent(node, change))) unfinished.push(node)
    }
    return unfinished
  }

  async #hasChanged({ path, ctimeNs }: FileNode): Promise<boolean> {
    const stats = await lstat(this.#selection.absolute(path), { bigint: true }).catch(() => {})
    return !!stats && stats.ctimeNs !== ctimeNs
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

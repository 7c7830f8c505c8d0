import type { BigIntStats } from 'node:fs'
import { type Link, NO_CONTENT } from '../../content/unixfs/block.js'
import { POOLED } from '../io/disk.js'
import { hidesProcessesOf } from '../io/processes.js'
import { readBlock } from '../io/reading.js'
import { shareThread } from '../io/walk.js'
import { type Writers, writersWithin } from '../io/writers.js'
import type { LastVersion } from './last-version.js'
import { readEnd } from './resting.js'
import type { Selection } from './selection.js'
import {
  blocksOf,
  compareTrees,
  type DirectoryNode,
  type FileNode,
  nodeAt,
  type TreeNode,
} from './tree.js'

// `pg_dump > dump.sql` empties its file and may then pause for any time, so no rest shows that it
// is done. Were such a state published, every mirror would give up its good copy for it.
// So a file that is seen open waits for its close, however long that takes, unless it is a log.
// Neither pace nor time tells a log from a slow download: only its name or the way it was opened does.

const LOG_NAME = /(^|[._-])log(\.txt)?$/i
/** A name that tells of no format. `mysqldump > dump.sql 2>&1` writes no log. */
const PLAIN_NAME = /^[^.]*$|\.(txt|out|err)$/i
/** Formats of which any number of lines is whole. `cat parts/* >> bundle.js` writes no log. */
const LINES_NAME = /\.(csv|tsv|jsonl|ndjson)$|\.log[.-]/i
/** Text has no zero among its first bytes, and nearly all else has. */
const BYTES_THAT_TELL_TEXT = 8_000
/** How long an unseen writer may have nothing to show. A minute, by default. */
const SETTLES_OF_A_PAUSE = 30
/** 10 kB a second. Below that, a file with no writer to be seen is most likely opened for each line. */
const SLOWEST_COPY_BYTES_PER_MS = 10
/** `cp`, and programs that use stdio, write multiples of this until their last write. */
const BUFFER_BYTES = 4096

interface Change {
  /** What was shared before it began. Undefined for a new file, and at the start. */
  earlier: TreeNode | undefined
  isNew: boolean
  /** It was seen absent, or shorter than what was shared. */
  hasBegunAnew?: boolean
  sinceMs: number
}

/** Tells the files that are new or have lost their shared content, and are not whole yet. */
export class Rewrites {
  readonly #selection: Selection
  readonly #last: LastVersion
  readonly #pauseMs: number
  /** Of the files whose present state is in no version yet. */
  readonly #changes = new Map<string, Change>()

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
    return [...this.#changes.keys()]
  }

  async unfinishedIn(tree: DirectoryNode, before: DirectoryNode | undefined): Promise<FileNode[]> {
    const unfinished: FileNode[] = []
    let open: Map<string, Writers> | undefined
    for (const node of compareTrees(before, tree).come) {
      if (node.kind !== 'file' || LOG_NAME.test(node.name)) continue
      const change = this.#changes.get(node.path) ?? {
        earlier: nodeAt(before, node.path),
        isNew: before ? !nodeAt(before, node.path) : !this.#last.hasFiles,
        sinceMs: performance.now(),
      }
      this.#changes.set(node.path, change)
      open ??= await writersWithin(this.#selection.folder)
      const writers = open.get(this.#selection.absolute(node.path))
      const isUnfinished = writers
        ? !(await this.#isLog(node, writers)) && !(await this.#isPublished(node, before))
        : (await this.#mayHaveStalled(node, change)) ||
          (await this.#hasUnseenWriter(node, change, before))
      if (isUnfinished) unfinished.push(node)
    }
    return unfinished
  }

  /** A download that is resumed appends too, so a log must also be text. */
  async #isLog(node: FileNode, { append, hasErrors }: Writers): Promise<boolean> {
    const mayBeLog = PLAIN_NAME.test(node.name)
      ? append || hasErrors
      : append && LINES_NAME.test(node.name)
    if (!mayBeLog) return false
    const first = blocksOf(node).find((block) => 'offset' in block)
    if (!first || node.sizeBytes === 0) return true
    const bytes = await readBlock(this.#selection.absolute(node.path), first).catch(() => undefined)
    return bytes?.subarray(0, BYTES_THAT_TELL_TEXT).includes(0) === false
  }

  async #isPublished(
    { path, link }: FileNode,
    before: DirectoryNode | undefined,
  ): Promise<boolean> {
    if (!before) return (await this.#last.linkAt(path))?.id === link.id
    const earlier = nodeAt(before, path)
    return earlier?.kind === 'file' && earlier.link.id === link.id
  }

  /** Another user's file that ends where a buffer would has to rest for longer. Few whole files do. */
  async #mayHaveStalled(node: FileNode, change: Change): Promise<boolean> {
    if (node.sizeBytes === 0 || node.sizeBytes % BUFFER_BYTES !== 0) return false
    // They differ once it was renamed, or given its mode or time.
    if (node.mtimeNs !== node.ctimeNs) return false
    const stats = await this.#look(node)
    if (!stats || !hidesProcessesOf(stats.uid)) return false
    if (Math.abs(Date.now() - Number(stats.ctimeMs)) >= this.#pauseMs) return false
    const { earlier } = change
    if (earlier?.kind === 'skipped') return false
    // A database has such sizes too, but is changed in place.
    const link = earlier?.link ?? (await this.#last.linkAt(node.path))
    change.hasBegunAnew ||= !link || fallsShortOf(link, node)
    return change.hasBegunAnew && performance.now() - change.sinceMs < this.#copyMs(node)
  }

  #copyMs({ sizeBytes }: FileNode): number {
    return this.#pauseMs + sizeBytes / SLOWEST_COPY_BYTES_PER_MS
  }

  /** Such as another user's, or one that ended after the file was read. */
  async #hasUnseenWriter(
    node: FileNode,
    change: Change,
    before: DirectoryNode | undefined,
  ): Promise<boolean> {
    const isChanging = !!before && (await this.#hasChanged(node))
    if (!isChanging && node.sizeBytes > 0) return false
    const heldMs = performance.now() - change.sinceMs
    const since = (ns = 0n) => Math.max(heldMs, ns > 0n ? Date.now() - Number(ns / 1_000_000n) : 0)
    if (!change.isNew && (await this.#hasLostContent(node, change)))
      return isChanging || since(node.ctimeNs) < this.#pauseMs
    if (!isChanging || !change.isNew) return false
    return since((await this.#look(node))?.birthtimeNs) < this.#copyMs(node)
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
    return !!link && fallsShortOf(link, node)
  }
}

/** What was shared was longer, or was itself held back. */
function fallsShortOf(shared: Link, { link }: FileNode): boolean {
  return shared.id === NO_CONTENT.id || link.totalBytes < shared.totalBytes
}

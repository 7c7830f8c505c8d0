import type { BigIntStats } from 'node:fs'
import { dirname } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { NO_CONTENT } from '../../content/unixfs/block.js'
import { layOutDirectory } from '../../content/unixfs/directory-layout.js'
import { type Calls, callsFor, POOLED } from '../io/disk.js'
import { codeOf } from '../io/faults.js'
import { readBlock } from '../io/reading.js'
import { coarseTickMs, isSameState } from '../io/stamps.js'
import { type Changes, withChange } from './change-queue.js'
import type { Selection } from './selection.js'
import {
  BUSY,
  blocksOf,
  type DirectoryNode,
  type FileNode,
  isBusy,
  nodeAt,
  type TreeNode,
} from './tree.js'

// A scan can catch a file between its truncation and its write, and no reading tells that from an
// empty file. So a state goes into a version only once the file has stayed in it for a while.

/** How far the clock of a disk that may be another machine's is taken to lag. */
const MOST_CLOCK_LAG_MS = 600_000
const LOOKS_AT_A_LOG = 4

interface Sighting {
  node: FileNode
  stats: BigIntStats
  calls: Calls
}

/** The files that one scan found in a state that is not known to have lasted. */
export class FreshFiles {
  readonly #selection: Selection
  readonly #restMs: number
  readonly #signal: AbortSignal
  readonly #sightings = new Map<string, Sighting>()
  readonly #callsOfDevice = new Map<bigint, Calls>()
  #restedAtMs = 0

  constructor(selection: Selection, restMs: number, signal: AbortSignal) {
    this.#selection = selection
    this.#restMs = restMs
    this.#signal = signal
  }

  /** @param seenAtMs The time of day at which the file was known to be in this state. */
  async note(node: FileNode, stats: BigIntStats, seenAtMs: number): Promise<void> {
    const calls =
      this.#callsOfDevice.get(stats.dev) ??
      (await callsFor(dirname(this.#selection.absolute(node.path))))
    this.#callsOfDevice.set(stats.dev, calls)
    const tickMs = coarseTickMs(stats)
    // Only Linux tells a local disk from the others.
    const mayLag = calls === POOLED && process.platform === 'linux'
    const ageMs = seenAtMs - Number(stats.ctimeMs) - (mayLag ? MOST_CLOCK_LAG_MS : tickMs)
    const leftMs = this.#restMs - Math.max(ageMs, 0)
    if (leftMs <= 0) return
    this.#sightings.set(node.path, { node, stats, calls })
    this.#restedAtMs = Math.max(this.#restedAtMs, performance.now() + leftMs)
  }

  /**
   * Waits until each could have rested. Gives the tree without the `unfinished` files and the states
   * that did not rest, and the paths of the latter.
   */
  async confirm(
    tree: DirectoryNode,
    before: DirectoryNode | undefined,
    unfinished: FileNode[],
  ): Promise<{ tree: DirectoryNode; unrested: string[] }> {
    for (const { path } of unfinished) this.#sightings.delete(path)
    if (this.#sightings.size > 0) await this.#wait(this.#restedAtMs - performance.now())
    const standIns = new Map<string, TreeNode | undefined>()
    const changed: Sighting[] = []
    for (const [path, sighting] of this.#sightings) {
      const earlier = nodeAt(before, path)
      // A file that was only touched has the content that rested before.
      if (earlier?.kind === 'file' && earlier.link.id === sighting.node.link.id) continue
      const stats = await this.#look(sighting)
      if (!stats) standIns.set(path, earlier)
      else if (!isSameState(stats, sighting.stats)) changed.push(sighting)
    }
    const logs = await this.#logsAmong(changed)
    for (const { node } of changed) {
      if (!logs.has(node)) standIns.set(node.path, standIn(node, nodeAt(before, node.path)))
    }
    const unrested = [...standIns.keys()]
    for (const node of unfinished) standIns.set(node.path, standIn(node, nodeAt(before, node.path)))
    if (standIns.size === 0) return { tree, unrested }
    const changes = [...standIns.keys()].reduce<Changes>(withChange, new Map())
    return { tree: (await replaced(tree, changes, standIns)) as DirectoryNode, unrested }
  }

  /** A log is longer after each change, and still has the bytes that were read. */
  async #logsAmong(changed: Sighting[]): Promise<Set<FileNode>> {
    const growing = new Map(changed.map((sighting) => [sighting, sighting.stats]))
    for (let look = 0; look < LOOKS_AT_A_LOG && growing.size > 0; look++) {
      if (look > 0) await this.#wait(this.#restMs / LOOKS_AT_A_LOG)
      for (const [sighting, last] of growing) {
        const now = await this.#look(sighting)
        const mayBeLog = now?.ino === last.ino && (now.size > last.size || isSameState(now, last))
        if (mayBeLog) growing.set(sighting, now)
        else growing.delete(sighting)
      }
    }
    const logs = new Set<FileNode>()
    for (const { node } of growing.keys()) {
      // Every file begins with no bytes, so an empty state shows nothing.
      if (node.sizeBytes > 0 && (await readEnd(this.#selection, node))) logs.add(node)
    }
    return logs
  }

  /** Undefined if the file is gone. */
  async #look({ node, calls }: Sighting): Promise<BigIntStats | undefined> {
    try {
      return await calls.lstat(this.#selection.absolute(node.path))
    } catch (error) {
      if (['ENOENT', 'ENOTDIR'].includes(codeOf(error))) return undefined
      throw error
    }
  }

  #wait(delayMs: number): Promise<void> {
    return sleep(Math.max(delayMs, 0), undefined, { signal: this.#signal })
  }
}

/** The last block of this state, if the file on disk has it in its place, as one that grew does. */
export async function readEnd(selection: Selection, node: TreeNode): Promise<Buffer | undefined> {
  const end = blocksOf(node).findLast((block) => 'offset' in block)
  return end && readBlock(selection.absolute(node.path), end).catch(() => undefined)
}

function standIn({ name, path }: FileNode, before: TreeNode | undefined): TreeNode {
  if (before && isBusy(before)) return before
  return { kind: 'unreadable', name, path, reason: BUSY, link: NO_CONTENT }
}

async function replaced(
  node: TreeNode,
  changes: Changes,
  standIns: ReadonlyMap<string, TreeNode | undefined>,
): Promise<TreeNode | undefined> {
  if (changes === 'all' || node.kind !== 'directory') return standIns.get(node.path)
  const children = new Map(node.children)
  for (const [name, below] of changes) {
    const child = children.get(name)
    const after = child && (await replaced(child, below, standIns))
    if (after) children.set(name, after)
    else children.delete(name)
  }
  const entries = [...children.values()].filter((child) => child.kind !== 'skipped')
  const layout = await layOutDirectory(node.path, entries, node.layout, node.mode)
  return { ...node, link: layout.link, children, layout }
}

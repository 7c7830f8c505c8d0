import { join } from 'node:path'
import type { CID } from 'multiformats/cid'
import { type BlockChange, type BlockId, cidOf } from '../../content/unixfs/block.js'
import { directoryBlocks } from '../../content/unixfs/directory-layout.js'
import { CHUNK_BYTES } from '../../content/unixfs/file-layout.js'
import type { Calls } from '../io/disk.js'
import { codeOf, isPassing, isShortage } from '../io/faults.js'
import { readBlock } from '../io/reading.js'
import { BlockTable } from './block-table.js'
import { PastVersions } from './past-versions.js'
import type { Selection } from './selection.js'
import {
  BUSY,
  blocksOf,
  type DirectoryNode,
  layoutAt,
  nodeAt,
  type TreeDifference,
  type TreeNode,
  type UnreadableNode,
} from './tree.js'

const MOST_SOURCES_TRIED = 8
const MOST_LISTED = 100

export interface Entries {
  count: number
  /** The first hundred. A directory is one entry. */
  entries: ReadonlyArray<{ path: string; reason: string }>
}

export interface FolderChange extends BlockChange {
  /** Undefined while the folder itself cannot be read. */
  root: CID | undefined
}

/** The version of a folder that is being served: its tree, its totals and its blocks. */
export abstract class ServedVersion {
  tree: DirectoryNode | undefined
  /** What `root` names: the folder, or the single file. */
  top: Exclude<TreeNode, { kind: 'skipped' }> | undefined
  /** Symbolic links too, as a reader counts them. */
  files = 0
  bytes = 0
  readonly blocks = new BlockTable()
  /** Where the tree was scanned. After a deploy, it is served from there until the next is whole. */
  #folder = ''
  #calls: Calls | undefined
  readonly #leftOut = new Map<string, { path: string; reason: string }>()
  readonly #unreadable = new Map<string, UnreadableNode>()
  readonly #past = new PastVersions({
    has: (id) => this.blocks.has(id),
    // A whole piece that is still there is in the present version. A last one may have been added to.
    mayHold: ({ path, offset, length }) => {
      const file = nodeAt(this.tree, path)
      return length < CHUNK_BYTES && file?.kind === 'file' && file.sizeBytes > offset + length
    },
  })

  /** A file does not give a block that it should have. */
  protected abstract onMiss(path: string, hasOtherBytes: boolean): void

  get root(): CID | undefined {
    return this.top && cidOf(this.top.link)
  }

  /** What should be shared and cannot be. What is hidden or excluded is not counted. */
  get leftOut(): Entries {
    return firstOf(this.#leftOut)
  }

  /** What was shared and cannot be read. The root has it as it was. */
  get unreadable(): Entries {
    return firstOf(this.#unreadable)
  }

  get unreadableNodes(): Iterable<UnreadableNode> {
    return this.#unreadable.values()
  }

  /** Where a block belongs, relative to the folder. */
  pathOf(id: BlockId): string | undefined {
    const [source] = this.blocks.sourcesOf(id)
    return source?.path
  }

  sizeOf(id: BlockId): number | undefined {
    const [source] = this.blocks.sourcesOf(id)
    return source && ('bytes' in source ? source.bytes.length : source.length)
  }

  cidAt(path: string): CID | undefined {
    const node = path === '' ? this.top : nodeAt(this.tree, path)
    return node === undefined || node.kind === 'skipped' ? undefined : cidOf(node.link)
  }

  /** Switches to a new tree in one step. */
  protected replace(
    tree: DirectoryNode | undefined,
    { folder, onlyFile, calls }: Selection,
    { gone, come }: TreeDifference,
  ): FolderChange {
    const [oldRoot, oldTree] = [this.top?.link, this.tree]
    const top = nodeAt(tree, onlyFile ?? '')
    this.top = top?.kind === 'skipped' ? undefined : top
    this.tree = tree
    this.#folder = folder
    this.#calls = calls
    for (const node of gone) {
      if ('reason' in node) this.#leftOut.delete(node.path)
      if (node.kind === 'unreadable') this.#unreadable.delete(node.path)
      if (node.kind === 'file' || node.kind === 'symlink') this.files--
      if (node.kind === 'file') this.bytes -= node.sizeBytes
    }
    for (const node of come) {
      if (node.kind === 'skipped') this.#leftOut.set(node.path, node)
      if (node.kind === 'unreadable')
        (node.reason === BUSY ? this.#leftOut : this.#unreadable).set(node.path, node)
      if (node.kind === 'file' || node.kind === 'symlink') this.files++
      if (node.kind === 'file') this.bytes += node.sizeBytes
    }
    const blocksNotIn = (other: DirectoryNode | undefined) => (node: TreeNode) => {
      if (node.kind !== 'directory') return blocksOf(node)
      // The directory around a single file is not shared.
      if (onlyFile !== undefined && node.path === '') return []
      return directoryBlocks(node.layout, layoutAt(other, node.path))
    }
    const goneBlocks = gone.flatMap(blocksNotIn(tree))
    const change = this.blocks.replace(goneBlocks, come.flatMap(blocksNotIn(oldTree)))
    if (this.top?.link.id !== oldRoot?.id) {
      const evicted = new Set(change.evicted)
      const retired = goneBlocks.filter(({ id }) => evicted.delete(id))
      this.#past.replace(change.added, retired)
    }
    return { root: this.root, ...change }
  }

  /** Whether it is in the present version, or left of one that `peer` began to fetch. */
  has(id: BlockId, peer: string): boolean {
    return this.blocks.has(id) || this.#past.blockFor(id, peer) !== undefined
  }

  /**
   * A block's bytes, checked against its hash. Undefined if they are not there any more.
   *
   * @throws A passing fault of the system, if no other file has the block.
   */
  async read(id: BlockId, peer: string): Promise<Uint8Array | undefined> {
    if (id === this.top?.link.id) this.#past.admit(peer)
    const past = this.blocks.has(id) ? undefined : this.#past.blockFor(id, peer)
    const { tree } = this
    let tried = 0
    let fault: unknown
    for (const source of past ? [past] : this.blocks.sourcesOf(id)) {
      if ('bytes' in source) return source.bytes
      try {
        const bytes = await readBlock(join(this.#folder, source.path), source, this.#calls)
        if (bytes) return bytes
        // A miss says nothing of a version that came during the read.
        if (!past) this.onMiss(source.path, tree === this.tree)
      } catch (error) {
        if (codeOf(error) && isPassing(error)) fault = error
        if (!past && !isShortage(error)) this.onMiss(source.path, false)
      }
      if (++tried === MOST_SOURCES_TRIED) break
    }
    if (fault) throw fault
    if (past) this.#past.forget(id)
    return undefined
  }
}

function firstOf(nodes: ReadonlyMap<string, { reason: string }>): Entries {
  const entries: Array<Entries['entries'][number]> = []
  for (const [path, { reason }] of nodes) if (entries.push({ path, reason }) === MOST_LISTED) break
  return { count: nodes.size, entries }
}

import type { Block } from '../../content/unixfs/block.js'
import {
  type DirectoryEntry,
  type DirectoryLayout,
  directoryBlocks,
} from '../../content/unixfs/directory-layout.js'
import { parentsIn } from './globs.js'
import type { SelectionEvent } from './selection.js'

// A scan never changes a node. It makes new ones along the changed paths and keeps the rest, so
// the old tree is served until the new one is whole, and equal nodes are the same object.

/** The reason of a file that stands in a version with no content, since it did not rest. */
export const BUSY = 'it keeps changing'

interface Located {
  readonly name: string
  /** Relative to the shared folder, with `/` between names. The folder itself is `''`. */
  readonly path: string
}

export interface FileNode extends Located, DirectoryEntry {
  readonly kind: 'file'
  /** See `namedStampOf`. */
  readonly stamp: string
  /** With the inode and the size, they spare a scan the hash of an unchanged file's stamp. */
  readonly mtimeNs: bigint
  readonly ctimeNs: bigint
  /** Equal for the names of one file. It is rounded, so it may be for others too. */
  readonly inode: number
  readonly sizeBytes: number
  /** See `keptMode`. */
  readonly mode: number | undefined
  readonly blocks: readonly Block[]
}

interface SymlinkNode extends Located, DirectoryEntry {
  readonly kind: 'symlink'
  readonly remark: SelectionEvent | undefined
  readonly blocks: readonly Block[]
}

export interface DirectoryNode extends Located, DirectoryEntry {
  readonly kind: 'directory'
  readonly children: ReadonlyMap<string, TreeNode>
  readonly mode: number | undefined
  readonly layout: DirectoryLayout
  /** See `identityOf`. The shared folder itself has none. */
  readonly identity: string | undefined
}

/**
 * It was shared, and cannot be read. Its parent links to it as before, and none of it is served.
 * A `BUSY` file is one too, with a link to nothing.
 */
export interface UnreadableNode extends Located, DirectoryEntry {
  readonly kind: 'unreadable'
  readonly identity?: string
  readonly reason: string
}

/** Something that should be shared and cannot be. It is kept so that it is reported only once. */
interface SkippedNode extends Located {
  readonly kind: 'skipped'
  readonly reason: string
}

export type TreeNode = FileNode | SymlinkNode | DirectoryNode | UnreadableNode | SkippedNode

export interface TreeDifference {
  gone: TreeNode[]
  come: TreeNode[]
}

export const isBusy = (node: TreeNode | undefined): boolean =>
  node?.kind === 'unreadable' && node.reason === BUSY

export function nodeAt(tree: DirectoryNode | undefined, path: string): TreeNode | undefined {
  let node: TreeNode | undefined = tree
  for (const name of path === '' ? [] : path.split('/')) {
    node = node?.kind === 'directory' ? node.children.get(name) : undefined
  }
  return node
}

export function layoutAt(
  tree: DirectoryNode | undefined,
  path: string,
): DirectoryLayout | undefined {
  const node = nodeAt(tree, path)
  return node?.kind === 'directory' ? node.layout : undefined
}

export function* nodesOf(node: TreeNode | undefined): Generator<TreeNode> {
  if (node) yield node
  if (node?.kind === 'directory') for (const child of node.children.values()) yield* nodesOf(child)
}

/** Whether `path` is an unreadable entry, or lies below one. */
export function isUnreadableAt(tree: DirectoryNode, path: string): boolean {
  return [...parentsIn(path), path].some((each) => nodeAt(tree, each)?.kind === 'unreadable')
}

/** Links count as files, as does what cannot be read. */
export function hasFiles(tree: DirectoryNode): boolean {
  for (const { kind } of nodesOf(tree)) if (kind !== 'directory' && kind !== 'skipped') return true
  return false
}

export function* stampsOf(nodes: Iterable<TreeNode>): Generator<string> {
  for (const node of nodes) if (node.kind === 'file') yield node.stamp
}

/** The blocks of this node alone, without those of a directory's children. */
export function blocksOf(node: TreeNode): readonly Block[] {
  if (node.kind === 'skipped' || node.kind === 'unreadable') return []
  return node.kind === 'directory' ? directoryBlocks(node.layout) : node.blocks
}

/** The nodes that only one of two trees has. It does not enter the parts that they share. */
export function compareTrees(
  before: TreeNode | undefined,
  after: TreeNode | undefined,
  difference: TreeDifference = { gone: [], come: [] },
): TreeDifference {
  if (before === after) return difference
  if (before) difference.gone.push(before)
  if (after) difference.come.push(after)
  const oldChildren = before?.kind === 'directory' ? before.children : undefined
  const newChildren = after?.kind === 'directory' ? after.children : undefined
  let keptNames = 0
  oldChildren?.forEach((child, name) => {
    const next = newChildren?.get(name)
    if (next) keptNames++
    compareTrees(child, next, difference)
  })
  if (keptNames === newChildren?.size) return difference
  newChildren?.forEach((child, name) => {
    if (!oldChildren?.has(name)) compareTrees(undefined, child, difference)
  })
  return difference
}

import type { CID } from 'multiformats/cid'
import type { Block, BlockChange } from '../../content/unixfs/block.js'
import { BlockTable } from '../../files/scan/block-table.js'
import type { SharedFolder } from '../../files/scan/shared-folder.js'
import { blocksOf, compareTrees, type TreeNode } from '../../files/scan/tree.js'

export const PROVIDE_CHOICES = ['all', 'entities', 'roots'] as const
export type ProvideChoice = (typeof PROVIDE_CHOICES)[number]

/** The blocks of a folder that are announced. The rest are served to whoever came by one of these. */
export class ProvidedBlocks {
  readonly blocks: BlockTable
  readonly #folder: SharedFolder
  readonly #choice: ProvideChoice
  #tree: TreeNode | undefined

  constructor(folder: SharedFolder, choice: ProvideChoice) {
    this.#folder = folder
    this.#choice = choice
    this.blocks = choice === 'all' ? folder.blocks : new BlockTable()
  }

  get root(): CID | undefined {
    return this.#folder.root
  }

  /**
   * Call it after the import, and with each change. It compares trees and not blocks, since a block
   * that the folder already has can become a root, as a file's first chunk does when the file is cut.
   */
  update(change: BlockChange = { added: [], evicted: [] }): BlockChange {
    if (this.#choice === 'all') return change
    const [before, after] = [this.#tree, this.#folder.top]
    this.#tree = after
    if (this.#choice === 'roots') return this.blocks.replace(rootOf(before), rootOf(after))
    const { gone, come } = compareTrees(before, after)
    return this.blocks.replace(gone.flatMap(entityOf), come.flatMap(entityOf))
  }
}

function rootOf(node: TreeNode | undefined): Block[] {
  if (node === undefined || node.kind === 'skipped') return []
  return blocksOf(node).filter(({ id }) => id === node.link.id)
}

/** A large directory's shards count too: a reader needs them to find a name in it. */
function entityOf(node: TreeNode): readonly Block[] {
  return node.kind === 'directory' ? blocksOf(node) : rootOf(node)
}

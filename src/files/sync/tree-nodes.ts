import type { BlockId } from '../../content/unixfs/block.js'
import { isRaw } from '../../content/unixfs/read-node.js'
import type { Entry, Shard, Tree } from './tree.js'

/**
 * The DAG-PB blocks that listing a version reads. It counts the links to each, so that going from one
 * tree to the next enters only what they do not share.
 */
export class TreeNodes {
  #tree: Tree | undefined
  /** Of folders and symbolic links. */
  readonly #ofNoFile = new Map<BlockId, number>()
  readonly #firstOfFiles = new Map<BlockId, number>()

  get size(): number {
    return this.#ofNoFile.size
  }

  /** It belongs to no file, so it is whole in the records. */
  isWhole(id: BlockId): boolean {
    return this.#ofNoFile.has(id) || this.#tree?.way.has(id) === true
  }

  /** It is needed to list the version again, even if its file is ignored or held back. */
  isFirstOfFile(id: BlockId): boolean {
    return this.#firstOfFiles.has(id)
  }

  /** Adds the blocks that come or go to `changed`. */
  moveTo(tree: Tree | undefined, changed: Set<BlockId>): void {
    if (tree) this.#count(tree, 1, changed)
    if (this.#tree) this.#count(this.#tree, -1, changed)
    this.#tree = tree
  }

  #count({ top, way, isWrapped }: Tree, step: 1 | -1, changed: Set<BlockId>): void {
    for (const id of way) changed.add(id)
    const linked: Array<Entry | Shard> = isWrapped ? [...(top.children?.values() ?? [])] : [top]
    for (let node = linked.pop(); node; node = linked.pop()) {
      if ('type' in node && (isRaw(node) || node.type === 'unknown')) continue
      const counts = 'type' in node && node.type === 'file' ? this.#firstOfFiles : this.#ofNoFile
      const before = counts.get(node.id) ?? 0
      if (before + step === 0) counts.delete(node.id)
      else counts.set(node.id, before + step)
      if (before !== 0 && before + step !== 0) continue
      changed.add(node.id)
      const shard = 'type' in node ? node.shard : node
      for (const { entry } of shard?.entries ?? []) linked.push(entry)
      for (const below of shard?.below ?? []) linked.push(below)
    }
  }
}

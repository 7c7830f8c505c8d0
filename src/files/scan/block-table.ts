import type { Block, BlockChange, BlockId } from '../../content/unixfs/block.js'

/** Says where each block is. Equal content in many places is one block with many sources. */
export class BlockTable<Source extends { id: BlockId } = Block> {
  readonly #sources = new Map<BlockId, Source | Set<Source>>()

  get size(): number {
    return this.#sources.size
  }

  has(id: BlockId): boolean {
    return this.#sources.has(id)
  }

  ids(): IterableIterator<BlockId> {
    return this.#sources.keys()
  }

  sourcesOf(id: BlockId): Iterable<Source> {
    const sources = this.#sources.get(id) ?? new Set<Source>()
    return sources instanceof Set ? sources : [sources]
  }

  /** Swaps sources, and says which ids got their first one and which lost their last. */
  replace(gone: Iterable<Source>, come: Iterable<Source>): BlockChange {
    const leaving = new Set(gone)
    const added: BlockId[] = []
    // Additions go first, so that content which only moved is neither added nor evicted.
    for (const block of come) if (!leaving.delete(block) && this.#add(block)) added.push(block.id)
    const evicted = [...leaving].filter((block) => this.#remove(block)).map((block) => block.id)
    return { added, evicted }
  }

  #add(block: Source): boolean {
    const sources = this.#sources.get(block.id)
    if (sources instanceof Set) sources.add(block)
    else this.#sources.set(block.id, sources ? new Set([sources, block]) : block)
    return sources === undefined
  }

  #remove(block: Source): boolean {
    const sources = this.#sources.get(block.id)
    if (!(sources instanceof Set)) return this.#sources.delete(block.id)
    sources.delete(block)
    if (sources.size === 1) this.#sources.set(block.id, [...sources][0])
    return false
  }
}

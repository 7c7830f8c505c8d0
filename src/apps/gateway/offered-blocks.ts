import type { CID } from 'multiformats/cid'
import {
  type BlockChange,
  type BlockId,
  idOfMultihash,
  type Link,
} from '../../content/unixfs/block.js'
import { isRaw, readNode } from '../../content/unixfs/read-node.js'
import { shareThread } from '../../files/io/walk.js'
import { Loop } from '../../runtime/loop.js'
import type { Announced } from '../holder/announcing.js'
import type { BlockCache } from './cache.js'

/** What a block links to. Nothing, if it is not valid UnixFS. */
export function linksIn(link: Link, block: Uint8Array): Link[] {
  try {
    const node = readNode(link, block)
    if (node.type === 'symlink') return []
    const below = node.type === 'file' ? node.parts : [...node.entries, ...node.shards]
    return below.map((each) => each.link)
  } catch {
    return []
  }
}

/** The cached blocks that are known to be reached from the current root. Peers get only these. */
export class OfferedBlocks implements Announced {
  /** Until `settle`, also those of the last version, so that what stays is not announced anew. */
  readonly blocks = Object.assign(new Set<BlockId>(), {
    ids: (): Iterable<BlockId> => this.blocks.values(),
  }) as Set<BlockId> & Announced['blocks']
  onChange: ((change: BlockChange) => void) | undefined
  readonly #cache: BlockCache
  readonly #reached = new Set<BlockId>()
  readonly #walk: Loop
  #unwalked: Link[] = []
  #root: CID | undefined
  #isSettling = false

  constructor(cache: BlockCache, signal: AbortSignal) {
    this.#cache = cache
    this.#walk = new Loop({ signal, firstDelayMs: Infinity }, () => this.#walkCache(signal))
  }

  get root(): CID | undefined {
    return this.#root && this.has(idOfMultihash(this.#root.multihash.bytes))
      ? this.#root
      : undefined
  }

  has(id: BlockId): boolean {
    return this.#reached.has(id)
  }

  /** From now on nothing is offered but what `reach` is told of. */
  begin(root: CID): void {
    this.#root = root
    this.#reached.clear()
    this.#unwalked = []
    this.#isSettling = false
  }

  /** Offers a block of the current version if it is cached, and soon all that is cached below it. */
  reach(link: Link): void {
    const { id } = link
    if (this.#reached.has(id) || !this.#cache.has(id)) return
    this.#reached.add(id)
    if (!isRaw(link) && this.#cache.hasNode(id) && this.#unwalked.push(link) === 1)
      this.#walk.wake()
    if (this.blocks.has(id)) return
    this.blocks.add(id)
    this.onChange?.({ added: [id], evicted: [] })
  }

  /** Withdraws what is left of earlier versions, once the cache has been walked. */
  settle(): void {
    this.#isSettling = true
    this.#walk.wake()
  }

  withdraw(id: BlockId): void {
    this.#reached.delete(id)
    if (this.blocks.delete(id)) this.onChange?.({ added: [], evicted: [id] })
  }

  async #walkCache(signal: AbortSignal): Promise<number> {
    for (let link = this.#unwalked.pop(); link && !signal.aborted; link = this.#unwalked.pop()) {
      try {
        const block = this.#cache.read(link.id)
        if (block) for (const below of linksIn(link, block)) this.reach(below)
      } catch {
        this.#unwalked.push(link)
        return 1_000
      }
      await shareThread()
    }
    if (!this.#isSettling) return Infinity
    this.#isSettling = false
    const evicted = [...this.blocks].filter((id) => !this.#reached.has(id))
    for (const id of evicted) this.blocks.delete(id)
    this.onChange?.({ added: [], evicted })
    return Infinity
  }
}

import { LRUCache } from 'lru-cache'
import type { Fetcher } from '../../content/fetch/fetcher.js'
import type { BlockId, Link } from '../../content/unixfs/block.js'
import { isInline } from '../../content/unixfs/hashes.js'
import { isRaw, type UnixFsNode } from '../../content/unixfs/read-node.js'
import { type LoadNode, nodesFrom, type ReadAhead } from '../../content/unixfs/reader.js'
import { AHEAD_BYTES, type OnDemandBlocks } from '../../files/sync/on-demand.js'
import type { BlockCache } from './cache.js'

/** Beyond this, nothing is read ahead, so that a block which is needed now does not queue for long. */
const MOST_WANTS_AHEAD = 64
/** One response reads ahead no more than this share of the cache, or it would evict its own blocks. */
const AHEAD_SHARE = 1 / 8
const MOST_SPARE_BUFFERS = 32
const DECODED_BYTES = 32 * 1024 * 1024
/** About what a decoded link takes. */
const LINK_BYTES = 400

/** Where every request gets its blocks. */
export interface Supply {
  cache: BlockCache
  network: OnDemandBlocks
  fetcher: Pick<Fetcher, 'wants'>
  decoded: LRUCache<BlockId, UnixFsNode>
  /** A new buffer for each block of a stream would leave garbage faster than it is collected. */
  spareBuffers: Buffer<ArrayBuffer>[]
}

export function newDecodedNodes(): Supply['decoded'] {
  return new LRUCache({ maxSize: DECODED_BYTES })
}

/** The blocks of one request: from memory, from the cache, or else from the network. */
export class Reading {
  /** Whether any block was asked of the network. */
  isMiss = false
  fetchedBytes = 0
  readonly ahead: ReadAhead
  readonly #supply: Supply
  readonly #signal: AbortSignal
  readonly #onReached: (link: Link) => void
  readonly #counted = new Set<BlockId>()
  /** Each ends a load that waits for the network. */
  readonly #waits = new Set<(reason: unknown) => void>()
  /** The raw block that was loaded last. */
  #last: { id: BlockId; buffer: Buffer<ArrayBuffer> } | undefined

  /** @param onReached Told of each block that was had, and so belongs to the request's version. */
  constructor(supply: Supply, signal: AbortSignal, onReached: (link: Link) => void) {
    this.#supply = supply
    this.#signal = signal
    this.#onReached = onReached
    const { cache, fetcher } = supply
    this.ahead = {
      bytes: Math.min(AHEAD_BYTES, cache.mostBytes * AHEAD_SHARE),
      expect: (link, path) => {
        const isNeedless =
          isInline(link.id) || this.#counted.has(link.id) || cache.touch(link.id) !== undefined
        if (isNeedless || cache.problem || fetcher.wants.wanted >= MOST_WANTS_AHEAD) return
        // A failure shows when the block is loaded.
        this.#fetch(link, path, () => {}).catch(() => {})
      },
    }
  }

  /** Whether loading it needs no network. */
  isAtHand({ id }: Link): boolean {
    return isInline(id) || this.#supply.cache.has(id)
  }

  /** The data of a raw block is valid only until the next is loaded. */
  readonly load: LoadNode = async (link, path) => {
    const { cache, decoded } = this.#supply
    const kept = !isRaw(link) && cache.touch(link.id) ? decoded.get(link.id) : undefined
    const node = kept ?? (await this.#decode(link, path))
    if (!kept && cache.hasNode(link.id) && !isRaw(link)) {
      const size = sizeInMemory(node)
      if (size !== undefined) decoded.set(link.id, node, { size })
    }
    this.#onReached(link)
    return node
  }

  readonly #decode = nodesFrom(async (link, path) => {
    this.release()
    const bufferFor = (bytes: number): Buffer<ArrayBuffer> =>
      isRaw(link) ? this.#borrow(link.id, bytes) : Buffer.allocUnsafeSlow(bytes)
    const cached = this.#supply.cache.read(link.id, bufferFor)
    if (cached) return cached
    const fetching = this.#fetch(link, path, (block) => {
      const copy = bufferFor(block.length)
      copy.set(block)
      return copy
    })
    return new Promise<Uint8Array>((resolve, reject) => {
      this.#waits.add(reject)
      fetching.then(resolve, reject).finally(() => this.#waits.delete(reject))
    })
  })

  /** Fails the loads that wait for the network. Their fetches go on, until the abort. */
  interrupt(reason: unknown): void {
    for (const reject of this.#waits) reject(reason)
  }

  /** Lets other requests use the memory of the last raw block. */
  release(): void {
    const { spareBuffers } = this.#supply
    if (this.#last && spareBuffers.length < MOST_SPARE_BUFFERS) spareBuffers.push(this.#last.buffer)
    this.#last = undefined
  }

  /** Releases the last raw block, unless it would have to be fetched again. */
  releaseIfCached(): boolean {
    const isCached = this.#last !== undefined && this.#supply.cache.has(this.#last.id)
    if (isCached) this.release()
    return isCached
  }

  #borrow(id: BlockId, bytes: number): Buffer<ArrayBuffer> {
    const spare = this.#supply.spareBuffers.pop()
    const buffer = spare && spare.length >= bytes ? spare : Buffer.allocUnsafeSlow(bytes)
    this.#last = { id, buffer }
    return buffer.subarray(0, bytes)
  }

  async #fetch<Result>(
    link: Link,
    path: string,
    take: (block: Uint8Array) => Result,
  ): Promise<Result> {
    this.isMiss = true
    // A block that is read ahead may be loaded before it comes, and counts once.
    const isFirst = !this.#counted.has(link.id)
    this.#counted.add(link.id)
    try {
      return await this.#supply.network.fetch(link, { path, signal: this.#signal }, (block) => {
        if (isFirst) this.fetchedBytes += block.length
        this.#onReached(link)
        return take(block)
      })
    } finally {
      if (isFirst) this.#counted.delete(link.id)
    }
  }
}

/** Undefined for a node that is not worth keeping. A file's node holds on to its block. */
function sizeInMemory(node: UnixFsNode): number | undefined {
  if (node.type === 'symlink') return undefined
  if (node.type === 'file') return node.data.buffer.byteLength + node.parts.length * LINK_BYTES
  const nameBytes = node.entries.reduce((sum, { name }) => sum + name.length, 0)
  return nameBytes + (1 + node.entries.length + node.shards.length) * LINK_BYTES
}

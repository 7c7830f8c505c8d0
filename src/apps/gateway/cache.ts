import { fstatSync, mkdirSync, readSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { chmod, mkdir, readdir } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { LRUCache } from 'lru-cache'
import { LARGEST_MESSAGE_BYTES } from '../../content/bitswap/messages.js'
import type { BlockId } from '../../content/unixfs/block.js'
import { canVerify } from '../../content/unixfs/hashes.js'
import { expectRereading, isStillBlock } from '../../content/unixfs/rereading.js'
import { READ_FLAGS, withFile } from '../../files/io/disk.js'
import { isPassing } from '../../files/io/faults.js'
import { shareThread } from '../../files/io/walk.js'
import { describeSystemError } from '../../runtime/errors.js'
import { readRecordFile, writeRecordFile } from '../../runtime/record-file.js'
import { VersionedJson } from '../../runtime/versioned-json.js'

const FORMAT = new VersionedJson({ version: 1, parse: () => ({}) })
/** A file takes whole pages of a disk. */
const PAGE_BYTES = 4096
const GIVEN_WAY_BYTES = 8 * 1024 * 1024
const MEMORY_BYTES = 32 * 1024 * 1024
const LARGEST_IN_MEMORY_BYTES = 256 * 1024
const MEMORY_ENTRY_BYTES = 512
/** Up to this share of the cache, nodes outlast all data, which is of no use without them. */
const NODES_SHARE = 1 / 4

/** `nodes` link to other blocks, and `data` does not. */
type Kind = 'nodes' | 'data'

interface CacheListener {
  onEvicted(id: BlockId): void
  /** Once for each outage. */
  onFailure(reason: string): void
}

/**
 * Blocks, one in each file, within a size. Every read from disk is verified, so a write needs no
 * flush or rename: what a kill has torn is dropped when it is next read.
 */
export class BlockCache {
  /** Why the last block could not be written. */
  problem: string | undefined
  readonly mostBytes: number
  readonly #folder: string
  readonly #listener: CacheListener
  readonly #held = { nodes: newIndex(), data: newIndex() }
  readonly #memory = new LRUCache<BlockId, Buffer>({
    maxSize: MEMORY_BYTES,
    sizeCalculation: (block) => block.length + MEMORY_ENTRY_BYTES,
  })

  constructor(folder: string, mostBytes: number, listener: CacheListener) {
    this.#folder = folder
    this.mostBytes = mostBytes
    this.#listener = listener
  }

  get bytes(): number {
    return this.#held.nodes.calculatedSize + this.#held.data.calculatedSize
  }

  get blocks(): number {
    return this.#held.nodes.size + this.#held.data.size
  }

  /** @throws {StoreVersionError} For the cache of a later release. */
  async claim(): Promise<void> {
    await mkdir(this.#folder, { recursive: true, mode: 0o700 })
    await chmod(this.#folder, 0o700)
    const path = join(this.#folder, 'format.json')
    if ((await readRecordFile(path, FORMAT)) === undefined) await writeRecordFile(path, FORMAT, {})
  }

  /** Takes up what earlier runs left. What was fetched first counts as least recently used. */
  async restore(signal: AbortSignal): Promise<void> {
    const found: Array<{ kind: Kind; id: BlockId; size: number; mtimeMs: number }> = []
    for (const path of await readdir(this.#folder, { recursive: true })) {
      const [, kind, id] = /^(nodes|data).\w\w.([0-9a-f]+)$/.exec(path) ?? []
      if (id === undefined || !canVerify(id)) continue
      const { size, mtimeMs } = statSync(join(this.#folder, path))
      found.push({ kind: kind as Kind, id, size, mtimeMs })
      await shareThread(signal)
    }
    for (const { kind, id, size } of found.sort((a, b) => a.mtimeMs - b.mtimeMs))
      this.#held[kind].set(id, true, { size: bytesOnDisk(size) })
    this.#makeRoom(0)
  }

  has(id: BlockId): boolean {
    return this.#held.data.has(id) || this.#held.nodes.has(id)
  }

  hasNode(id: BlockId): boolean {
    return this.#held.nodes.has(id)
  }

  /** Counts as a use of the block. Undefined if it is not held. */
  touch(id: BlockId): Kind | undefined {
    if (this.#held.data.get(id)) return 'data'
    return this.#held.nodes.get(id) && 'nodes'
  }

  /**
   * The verified block, or undefined if it is absent or was damaged.
   * @param bufferFor Gives the memory for a large block, so that a stream can use the same for each.
   * @throws For a fault that may pass, such as a lack of descriptors.
   */
  read(
    id: BlockId,
    bufferFor: (bytes: number) => Buffer = Buffer.allocUnsafeSlow,
  ): Buffer | undefined {
    const kind = this.touch(id)
    if (kind === undefined) return undefined
    const kept = this.#memory.get(id)
    if (kept !== undefined) return kept
    try {
      const block = readBlock(this.#pathOf(kind, id), bufferFor)
      if (block && isStillBlock(id, block)) {
        if (block.length <= LARGEST_IN_MEMORY_BYTES) this.#memory.set(id, block)
        return block
      }
    } catch (error) {
      if (isPassing(error)) throw error
    }
    this.#evict(kind, id)
    return undefined
  }

  /** Takes a verified block. Never throws. */
  put(id: BlockId, block: Uint8Array, kind: Kind): void {
    const size = bytesOnDisk(block.length)
    if (this.has(id) || size > this.mostBytes * (1 - NODES_SHARE)) return
    this.#makeRoom(size)
    const path = this.#pathOf(kind, id)
    try {
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
      writeFileSync(path, block, { mode: 0o600 })
      this.#held[kind].set(id, true, { size })
      expectRereading(id, block)
      this.problem = undefined
    } catch (error) {
      this.#remove(path)
      this.#fail(error)
    }
  }

  /** Frees some of the disk for a write to the state folder that failed. */
  giveWay(error: unknown): void {
    this.#makeRoom(this.mostBytes - Math.max(0, this.bytes - GIVEN_WAY_BYTES))
    this.#fail(error)
  }

  #makeRoom(forBytes: number): void {
    const { nodes, data } = this.#held
    while (this.bytes + forBytes > this.mostBytes) {
      const hasManyNodes = nodes.calculatedSize > this.mostBytes * NODES_SHARE
      const kind = hasManyNodes || data.size === 0 ? 'nodes' : 'data'
      this.#evict(kind, this.#held[kind].rkeys().next().value as BlockId)
    }
  }

  #evict(kind: Kind, id: BlockId): void {
    this.#held[kind].delete(id)
    this.#memory.delete(id)
    this.#remove(this.#pathOf(kind, id))
    this.#listener.onEvicted(id)
  }

  #remove(path: string): void {
    try {
      rmSync(path, { force: true })
    } catch (error) {
      this.#fail(error)
    }
  }

  #fail(error: unknown): void {
    const isNews = this.problem === undefined
    this.problem = `Cannot write to ${dirname(this.#folder)}: ${describeSystemError(error)}`
    if (isNews) this.#listener.onFailure(this.problem)
  }

  #pathOf(kind: Kind, id: BlockId): string {
    return `${this.#folder}/${kind}/${id.slice(-2)}/${id}`
  }
}

/** Ids in the order of their use, with their sizes. It evicts nothing by itself. */
function newIndex(): LRUCache<BlockId, true> {
  return new LRUCache({ maxSize: Number.MAX_SAFE_INTEGER })
}

function bytesOnDisk(bytes: number): number {
  return Math.max(1, Math.ceil(bytes / PAGE_BYTES)) * PAGE_BYTES
}

function readBlock(path: string, bufferFor: (bytes: number) => Buffer): Buffer | undefined {
  return withFile(path, READ_FLAGS, (file) => {
    const { size } = fstatSync(file)
    if (size > LARGEST_MESSAGE_BYTES) return undefined
    const block = size > LARGEST_IN_MEMORY_BYTES ? bufferFor(size) : Buffer.allocUnsafeSlow(size)
    return block.subarray(0, readSync(file, block, 0, size, 0))
  })
}

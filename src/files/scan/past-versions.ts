import * as dagPb from '@ipld/dag-pb'
import {
  type Block,
  type BlockId,
  type FileBlock,
  idOfMultihash,
} from '../../content/unixfs/block.js'

/** How long after a version is replaced its readers may go on. */
export const GRACE_MS = 3_600_000
const MOST_VERSIONS = 256
const MOST_READERS_PER_VERSION = 4_096
const MOST_BYTES = 64 * 1024 * 1024
/** An estimate of what a kept block costs, besides its bytes. */
const ENTRY_BYTES = 256

interface PastVersion {
  number: number
  untilMs: number
  readers: Set<string>
}

/** It was in the versions from `first` to `last`. */
interface Retired {
  block: Block
  first: number
  last: number
}

interface Present {
  has(id: BlockId): boolean
  /** Whether a file that is shared now may have this piece of an earlier version in it. */
  mayHold(block: FileBlock): boolean
}

/**
 * Lets a peer that fetched a root while it was current finish what is left of that version. It
 * keeps the listings that lead there, and shows them to no other peer.
 */
export class PastVersions {
  readonly #present: Present
  #number = 0
  #readers = new Set<string>()
  /** Those that had readers, oldest first. */
  readonly #versions: PastVersion[] = []
  /** The version that brought each present block, unless all of `#versions` had it. */
  readonly #addedIn = new Map<BlockId, number>()
  /** Oldest first. */
  readonly #retired = new Map<BlockId, Retired>()
  /** What `#leadsToPresent` has found since the last change. */
  readonly #leads = new Map<BlockId, boolean>()
  #bytes = 0

  constructor(present: Present) {
    this.#present = present
  }

  /** `peer` was given the present root. */
  admit(peer: string): void {
    this.#readers.delete(peer)
    this.#readers.add(peer)
    const [oldest] = this.#readers
    if (this.#readers.size > MOST_READERS_PER_VERSION) this.#readers.delete(oldest)
  }

  /** Call it when the next version has become the present one. */
  replace(added: readonly BlockId[], evicted: Iterable<Block>): void {
    const last = this.#number++
    if (this.#readers.size > 0) {
      this.#versions.push({
        number: last,
        untilMs: performance.now() + GRACE_MS,
        readers: this.#readers,
      })
      this.#readers = new Set()
    }
    this.#leads.clear()
    const newest = this.#versions.at(-1)
    if (newest === undefined) return
    for (const id of added) this.#addedIn.set(id, this.#number)
    for (const block of evicted) {
      const first = this.#retired.get(block.id)?.first ?? this.#addedIn.get(block.id) ?? 0
      this.#addedIn.delete(block.id)
      if (first > newest.number || !('bytes' in block || this.#present.mayHold(block))) continue
      this.forget(block.id)
      this.#retired.set(block.id, { block, first, last })
      this.#bytes += costOf(block)
    }
    this.#trim()
  }

  /** A block that the present version lacks, if `peer` may still have it. */
  blockFor(id: BlockId, peer: string): Block | undefined {
    this.#trim()
    const retired = this.#retired.get(id)
    if (retired === undefined) return undefined
    const isReader = this.#versions.some(
      ({ number, readers }) =>
        number >= retired.first && number <= retired.last && readers.has(peer),
    )
    return isReader && this.#leadsToPresent(id) ? retired.block : undefined
  }

  forget(id: BlockId): void {
    const retired = this.#retired.get(id)
    if (retired) this.#bytes -= costOf(retired.block)
    this.#retired.delete(id)
  }

  /** The listing of what is wholly removed is removed content too, as is a link's target. */
  #leadsToPresent(id: BlockId): boolean {
    if (this.#present.has(id)) return true
    const block = this.#retired.get(id)?.block
    if (block === undefined) return false
    if (!('bytes' in block)) return this.#present.mayHold(block)
    const leads =
      this.#leads.get(id) ??
      dagPb
        .decode(block.bytes)
        .Links.some(({ Hash }) => this.#leadsToPresent(idOfMultihash(Hash.multihash.bytes)))
    this.#leads.set(id, leads)
    return leads
  }

  #trim(): void {
    const versions = this.#versions
    const nowMs = performance.now()
    while (versions.length > MOST_VERSIONS || versions[0]?.untilMs <= nowMs) versions.shift()
    if (versions.length === 0) this.#addedIn.clear()
    for (const [id, { last }] of this.#retired) {
      if (last >= versions[0]?.number && this.#bytes <= MOST_BYTES) return
      this.forget(id)
    }
  }
}

function costOf(block: Block): number {
  return ENTRY_BYTES + ('bytes' in block ? block.bytes.length : 0)
}

import { GroupedWrites } from '@softstate/core/internal'
import type { Blockstore } from 'interface-blockstore'
import { createUnsafe } from 'multiformats/block'
import { CID } from 'multiformats/cid'
import type { BlockCodec } from 'multiformats/codecs/interface'
import * as raw from 'multiformats/codecs/raw'
import { identity } from 'multiformats/hashes/identity'
import { concat, fromString as fromText, toString as toText } from 'uint8arrays'

/** What is read of `helia.pins`. Its published type leaves `getCodec` out. */
export interface PinList {
  ls(): AsyncIterable<{ cid: CID }>
  get(cid: CID): Promise<{ depth: number }>
  getCodec(code: number): BlockCodec<number, unknown> | Promise<BlockCodec<number, unknown>>
}

interface PinnedBlocksOptions {
  /** How many links below a pin's root still count, if the pin goes that deep. */
  deepest: number
  /** Told of a block that gained its first pin, or lost its last. */
  onChange(hash: Uint8Array): Promise<void>
}

/**
 * The blocks that Helia's finished pins reach. `pins.isPinned` cannot say: it reads a count that an
 * interrupted pin leaves raised, and that removing a pin can leave too high or too low.
 */
export class PinnedBlocks {
  readonly #pins: PinList
  readonly #blocks: Blockstore
  readonly #deepest: number
  readonly #onChange: (hash: Uint8Array) => Promise<void>
  readonly #namesByRoot = new Map<string, string[]>()
  readonly #pinCounts = new Map<string, number>()
  readonly #turns = new GroupedWrites(async () => {})

  constructor(pins: PinList, blocks: Blockstore, { deepest, onChange }: PinnedBlocksOptions) {
    this.#pins = pins
    this.#blocks = blocks
    this.#deepest = deepest
    this.#onChange = onChange
  }

  has(hash: Uint8Array): boolean {
    return this.#pinCounts.has(nameOf(hash))
  }

  /** Reads the pins again. One that cannot be read throws, but at the end, so it hides no other. */
  async *list(signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const roots = new Set(this.#namesByRoot.keys())
    for await (const { cid } of this.#pins.ls()) roots.add(`${cid.toV1()}`)
    const faults: unknown[] = []
    for (const root of roots) {
      signal.throwIfAborted()
      // What is gained needs no telling: it is listed below, to go out in keyspace order.
      const { lost } = await this.#read(CID.parse(root)).catch((fault) => {
        faults.push(fault)
        return { lost: [] }
      })
      for (const name of lost) await this.#onChange(hashOf(name))
    }
    for (const name of this.#pinCounts.keys()) yield hashOf(name)
    if (faults.length > 0) throw faults[0]
  }

  /** Call it when `root` may have been pinned or unpinned. */
  async update(root: CID): Promise<void> {
    const { gained, lost } = await this.#read(root.toV1())
    for (const name of [...gained, ...lost]) await this.#onChange(hashOf(name))
  }

  #read(root: CID): Promise<{ gained: string[]; lost: string[] }> {
    return this.#turns.inTurn(async () => {
      const pin = await this.#pins.get(root).catch((error) => {
        if (error.name !== 'NotFoundError') throw error
      })
      const known = this.#namesByRoot.get(`${root}`)
      if (pin === undefined) {
        this.#namesByRoot.delete(`${root}`)
        return { gained: [], lost: known?.filter((name) => this.#count(name, -1) === 0) ?? [] }
      }
      if (known !== undefined) return { gained: [], lost: [] }
      const names = await this.#namesUnder(root, Math.min(pin.depth, this.#deepest))
      this.#namesByRoot.set(`${root}`, names)
      return { gained: names.filter((name) => this.#count(name, 1) === 1), lost: [] }
    })
  }

  #count(name: string, change: number): number {
    const count = (this.#pinCounts.get(name) ?? 0) + change
    if (count === 0) this.#pinCounts.delete(name)
    else this.#pinCounts.set(name, count)
    return count
  }

  async #namesUnder(root: CID, depth: number): Promise<string[]> {
    const names = new Set<string>()
    // By CID, since the same bytes may be a leaf under one codec and have links under another.
    const opened = new Set<string>()
    for (let level = [root], left = depth; level.length > 0; left--) {
      const next: CID[] = []
      for (const cid of level) {
        names.add(nameOf(cid.multihash.bytes))
        if (left === 0 || cid.code === raw.code || opened.has(nameOf(cid.bytes))) continue
        opened.add(nameOf(cid.bytes))
        for (const link of await this.#linksOf(cid)) next.push(link)
      }
      level = next
    }
    return [...names]
  }

  async #linksOf(cid: CID): Promise<CID[]> {
    const chunks: Uint8Array[] = []
    if (cid.multihash.code === identity.code) chunks.push(cid.multihash.digest)
    else if (!(await this.#blocks.has(cid))) return []
    else for await (const chunk of this.#blocks.get(cid)) chunks.push(chunk)
    const codec = await this.#pins.getCodec(cid.code)
    const block = createUnsafe({ cid, bytes: concat(chunks), codec })
    return Array.from(block.links(), ([, link]) => link as CID)
  }
}

function nameOf(bytes: Uint8Array): string {
  return toText(bytes, 'base64')
}

function hashOf(name: string): Uint8Array {
  return fromText(name, 'base64')
}

import { once } from 'node:events'
import { type AbortOptions, InvalidParametersError } from '@libp2p/interface'
import { requireMethods } from '@softstate/core/internal'
import type { Blockstore } from 'interface-blockstore'
import { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import { decode as decodeDigest } from 'multiformats/hashes/digest'
import { type PinList, PinnedBlocks } from './pinned-blocks.js'

/** The part of `helia.pins` that is followed. */
interface Pins {
  add(cid: CID, options?: never): AsyncIterable<CID>
  rm(cid: CID, options?: never): AsyncIterable<CID>
}

export interface AnnouncingBlockstoreOptions {
  /**
   * Which blocks the node tells the network that it has. There is no default, because Helia also
   * stores what it merely reads: `'all'` publishes the node's reading history. `'roots'` is the
   * pinned CIDs alone, and `'pinned'` all under them too. Both need `followPins`. A function gets each block as a raw CID, since stores keep only the multihash.
   */
  announce: 'pinned' | 'roots' | 'all' | ((cid: CID) => boolean | Promise<boolean>)
}

export interface AnnouncingBlockstore extends Blockstore {
  /** Wraps `pins.add` and `pins.rm`, so that each takes effect by the time it ends. Call it once. */
  followPins(pins: Pins): void
  /** Asks `announce` about a block again. Call it when the answer has changed. */
  recheck(cid: CID): Promise<void>
}

export type BlockChange = 'put' | 'delete' | 'choice'

export interface BlockListener {
  /** The block's announcement may have to start or end. */
  onBlock(hash: Uint8Array, change: BlockChange): Promise<void>
  /** A pin could not be read. The next listing tries again. */
  onFault(error: unknown): void
}

/**
 * Wraps a blockstore so that `sweepingDHT({ blockstore })` announces the chosen blocks, from when
 * they are put until they are deleted.
 *
 * @example
 * const blockstore = announcingBlockstore(new FsBlockstore('blocks'), { announce: 'pinned' })
 * const services = { dht: sweepingDHT({ blockstore }), identify: identify(), ping: ping() }
 * const helia = withLibp2pLight(createHeliaLight({ blockstore }), { ...options, services })
 * blockstore.followPins(helia.pins)
 * @throws {InvalidParametersError} Without a choice of what to announce.
 */
export function announcingBlockstore(
  blockstore: Blockstore,
  options: AnnouncingBlockstoreOptions,
): AnnouncingBlockstore {
  const announce = options?.announce
  if (!goesByPins(announce) && announce !== 'all' && typeof announce !== 'function') {
    throw new InvalidParametersError(
      "Choose which blocks to announce: { announce: 'pinned' }, 'roots', 'all' or a function. " +
        "Helia also stores the blocks that it reads, so 'all' tells the network what you read.",
    )
  }
  return new WatchedBlockstore(blockstore, announce)
}

/** The wrapper, with the parts that only the DHT service uses. */
export class WatchedBlockstore implements AnnouncingBlockstore {
  /** One for each running DHT service. */
  readonly listeners = new Set<BlockListener>()
  readonly has: Blockstore['has']
  readonly get: Blockstore['get']
  readonly getMany: Blockstore['getMany']
  readonly getAll: Blockstore['getAll']
  readonly #blocks: Blockstore
  readonly #announce: AnnouncingBlockstoreOptions['announce']
  /** From `followPins` on. It has `pinned` only under `announce: 'pinned'` or `'roots'`. */
  #followed: { pinned?: PinnedBlocks } | undefined
  readonly #news = new EventTarget()

  constructor(blocks: Blockstore, announce: AnnouncingBlockstoreOptions['announce']) {
    this.#blocks = blocks
    this.#announce = announce
    this.has = blocks.has.bind(blocks)
    this.get = blocks.get.bind(blocks)
    this.getMany = blocks.getMany.bind(blocks)
    this.getAll = blocks.getAll.bind(blocks)
  }

  async put(...[cid, block, options]: Parameters<Blockstore['put']>): Promise<CID> {
    this.#requirePins()
    const stored = await this.#blocks.put(cid, block, options)
    await this.#tell(cid.multihash.bytes, 'put')
    return stored
  }

  async *putMany(...[blocks, options]: Parameters<Blockstore['putMany']>): AsyncGenerator<CID> {
    this.#requirePins()
    yield* this.#telling(this.#blocks.putMany(blocks, options), 'put')
  }

  async delete(cid: CID, options?: AbortOptions): Promise<void> {
    await this.#blocks.delete(cid, options)
    await this.#tell(cid.multihash.bytes, 'delete')
  }

  deleteMany(...[cids, options]: Parameters<Blockstore['deleteMany']>): AsyncGenerator<CID> {
    return this.#telling(this.#blocks.deleteMany(cids, options), 'delete')
  }

  followPins(pins: Pins): void {
    if (this.#followed) throw new InvalidParametersError('followPins was already called')
    let pinned: PinnedBlocks | undefined
    if (goesByPins(this.#announce)) {
      requireMethods('helia.pins', pins, ['ls', 'get', 'getCodec'])
      const deepest = this.#announce === 'roots' ? 0 : Infinity
      const onChange = (hash: Uint8Array): Promise<void> => this.#tell(hash, 'choice')
      pinned = new PinnedBlocks(pins as Pins & PinList, this.#blocks, { deepest, onChange })
    }
    // Helia has no event for pins, but both methods yield each block after changing its pin.
    for (const method of ['add', 'rm'] as const) {
      const original = pins[method].bind(pins)
      pins[method] = (root, options) =>
        pinned === undefined
          ? this.#telling(original(root, options), 'choice')
          : this.#following(pinned, root, original(root, options))
    }
    this.#followed = { pinned }
    this.#news.dispatchEvent(new Event('followed'))
  }

  recheck(cid: CID): Promise<void> {
    return this.#tell(cid.multihash.bytes, 'choice')
  }

  /** Whether the block is here, and is one of those to announce. */
  async offers(hash: Uint8Array): Promise<boolean> {
    const cid = rawCid(hash)
    return (await this.#isChosen(cid)) && this.#blocks.has(cid)
  }

  async *offered(signal: AbortSignal): AsyncGenerator<Uint8Array> {
    // An older Helia starts before it is returned, and so before `followPins` can be called.
    if (goesByPins(this.#announce) && !this.#followed)
      await once(this.#news, 'followed', { signal })
    const pinned = this.#requirePins()
    if (pinned) {
      for await (const hash of pinned.list(signal)) {
        if (await this.#blocks.has(rawCid(hash))) yield hash
      }
      return
    }
    for await (const { cid } of this.#blocks.getAll({ signal })) {
      const { bytes } = cid.multihash
      // A block whose choice throws is listed, so that it is asked about again, and the fault
      // reported, before it would be sent. To throw here would hide the blocks after it.
      if (await this.#isChosen(rawCid(bytes)).catch(() => true)) yield bytes
    }
  }

  async #isChosen(cid: CID): Promise<boolean> {
    if (typeof this.#announce === 'function') return this.#announce(cid)
    return this.#requirePins()?.has(cid.multihash.bytes) ?? true
  }

  #requirePins(): PinnedBlocks | undefined {
    if (!goesByPins(this.#announce) || this.#followed) return this.#followed?.pinned
    throw new InvalidParametersError(
      `announce: '${this.#announce}' needs blockstore.followPins(helia.pins)`,
    )
  }

  /** Helia deletes a pin before the first block that `rm` yields, and stores one after `add`'s last. */
  async *#following(
    pinned: PinnedBlocks,
    root: CID,
    cids: AsyncIterable<CID>,
  ): AsyncGenerator<CID> {
    const update = (): Promise<void> =>
      pinned.update(root).catch((error) => {
        for (const listener of this.listeners) listener.onFault(error)
      })
    let isFirst = true
    try {
      for await (const cid of cids) {
        if (isFirst) await update()
        isFirst = false
        yield cid
      }
    } finally {
      await update()
    }
  }

  async *#telling(
    cids: Iterable<CID> | AsyncIterable<CID>,
    change: BlockChange,
  ): AsyncGenerator<CID> {
    for await (const cid of cids) {
      await this.#tell(cid.multihash.bytes, change)
      yield cid
    }
  }

  async #tell(hash: Uint8Array, change: BlockChange): Promise<void> {
    for (const listener of this.listeners) await listener.onBlock(hash, change)
  }
}

function goesByPins(announce: unknown): announce is 'pinned' | 'roots' {
  return announce === 'pinned' || announce === 'roots'
}

export function rawCid(hash: Uint8Array): CID {
  return CID.createV1(raw.code, decodeDigest(hash))
}

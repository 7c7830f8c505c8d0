import * as dagPb from '@ipld/dag-pb'
import { LARGEST_MESSAGE_BYTES } from '../../content/bitswap/messages.js'
import type { BlockId, Link } from '../../content/unixfs/block.js'
import { inlineBytes, isBlock, isInline } from '../../content/unixfs/hashes.js'
import { isRaw, readNode, type UnixFsNode } from '../../content/unixfs/read-node.js'
import { isStillBlock } from '../../content/unixfs/rereading.js'
import { readAt } from '../io/disk.js'
import type { Frame, Records } from './records.js'

const NO_BYTES = new Uint8Array()

/** Its path changes when it is moved into the folder, and its blocks stay readable. */
export interface HeldFile {
  path: string
}

/** Where a block's data lies. */
export interface Place {
  file: HeldFile
  offset: number
  length: number
  /** The block is DAG-PB, and the rest of it is in the records. */
  isFramed: boolean
}

/** A block that is whole in the records has no place. */
export type BlockIndex = Map<BlockId, Place | null>

/** The blocks of a copy. File data is read from the files themselves, and checked each time. */
export class Holdings {
  onChange: ((added: readonly BlockId[], evicted: readonly BlockId[]) => void) | undefined
  readonly #records: Records
  readonly #index: BlockIndex = new Map()
  /** The blocks that were held, given up or remembered since the last `settle`. */
  #unsettled = new Set<BlockId>()
  #scratch = Buffer.alloc(0)

  constructor(records: Records) {
    this.#records = records
  }

  get size(): number {
    return this.#index.size
  }

  has(id: BlockId): boolean {
    return this.#index.has(id)
  }

  ids(): IterableIterator<BlockId> {
    return this.#index.keys()
  }

  placeOf(id: BlockId): Place | undefined {
    return this.#index.get(id) ?? undefined
  }

  /** The block, in memory of its own. One that is no longer what it was is given up. */
  read(id: BlockId): Uint8Array | undefined {
    return this.#read(id, Buffer.allocUnsafe)
  }

  /** The same, valid only until the next call. */
  peek(id: BlockId): Uint8Array | undefined {
    return isInline(id) ? inlineBytes(id) : this.#read(id, this.#reused)
  }

  /** Whether that block lies at that place. */
  isAt(id: BlockId, place: Place): boolean {
    return this.#readFrom(id, place, this.#reused) !== undefined
  }

  /** A DAG-PB node that was seen before. Of a file's `data`, only the length is right. */
  node(link: Link): UnixFsNode | undefined {
    if (isInline(link.id)) return readNode(link, inlineBytes(link.id))
    const frame = isRaw(link) ? undefined : this.#records.frame(link.id)
    if (frame === undefined) return undefined
    if (frame.dataBytes > 0) return readNode(link, framed(frame, this.#reused))
    return isBlock(link.id, frame.head) ? readNode(link, frame.head) : undefined
  }

  /** Reads a verified block. If it is DAG-PB, all of it but a file's data is remembered. */
  keepNode(link: Link, block: Uint8Array): UnixFsNode {
    const node = readNode(link, block)
    if (isRaw(link)) return node
    const frame = frameOf(block, node)
    this.#records.setFrame(link.id, frame)
    this.#unsettled.add(link.id)
    if (frame.dataBytes === 0) this.hold(link.id, null)
    return node
  }

  hold(id: BlockId, place: Place | null): void {
    if (isInline(id)) return
    const isNew = !this.#index.has(id)
    this.#index.set(id, place)
    this.#unsettled.add(id)
    if (isNew) this.onChange?.([id], [])
  }

  evictFrom(files: ReadonlySet<HeldFile>): void {
    const evicted: BlockId[] = []
    for (const [id, place] of this.#index) if (place && files.has(place.file)) evicted.push(id)
    for (const id of evicted) this.#index.delete(id)
    this.onChange?.([], evicted)
  }

  /**
   * Asks anew where these blocks are, and those that came or went since the last call. A block with
   * no answer is given up. Gives the ids that have none.
   */
  settle(ids: Iterable<BlockId>, placeOf: (id: BlockId) => Place | null | undefined): BlockId[] {
    const asked = this.#unsettled
    this.#unsettled = new Set()
    for (const id of ids) asked.add(id)
    const [added, placeless]: BlockId[][] = [[], []]
    for (const id of asked) {
      const place = isInline(id) ? undefined : placeOf(id)
      if (place === undefined) placeless.push(id)
      else if (!this.#index.has(id)) added.push(id)
      if (place !== undefined) this.#index.set(id, place)
    }
    const evicted = placeless.filter((id) => this.#index.delete(id))
    this.onChange?.(added, evicted)
    return placeless
  }

  #read(id: BlockId, allocate: (bytes: number) => Buffer): Uint8Array | undefined {
    const place = this.#index.get(id)
    if (place === undefined) return undefined
    const block = this.#readFrom(id, place, allocate)
    if (block !== undefined) return block
    this.#index.delete(id)
    this.#unsettled.add(id)
    this.onChange?.([], [id])
    return undefined
  }

  #readFrom(
    id: BlockId,
    place: Place | null,
    allocate: (bytes: number) => Buffer,
  ): Uint8Array | undefined {
    const frame = place?.isFramed === false ? bare(place.length) : this.#frame(id)
    if (frame === undefined || frame.dataBytes > LARGEST_MESSAGE_BYTES) return undefined
    const block = framed(frame, allocate)
    const data = block.subarray(frame.head.length, frame.head.length + frame.dataBytes)
    if (place && !readAt(place.file.path, place.offset, data)) return undefined
    return isStillBlock(id, block) ? block : undefined
  }

  #frame(id: BlockId): Frame | undefined {
    if (!isInline(id)) return this.#records.frame(id)
    const block = inlineBytes(id)
    return frameOf(block, readNode({ id, codec: dagPb.code, totalBytes: 0 }, block))
  }

  readonly #reused = (bytes: number): Buffer => {
    if (this.#scratch.length < bytes) this.#scratch = Buffer.allocUnsafe(bytes)
    return this.#scratch.subarray(0, bytes)
  }
}

const bare = (dataBytes: number): Frame => ({ head: NO_BYTES, dataBytes, tail: NO_BYTES })

function frameOf(block: Uint8Array, node: UnixFsNode): Frame {
  const data = node.type === 'file' ? node.data : NO_BYTES
  const cut = data.length > 0 ? data.byteOffset - block.byteOffset : block.length
  const [head, tail] = [block.subarray(0, cut), block.subarray(cut + data.length)]
  return { head, dataBytes: data.length, tail }
}

/** With a gap for the data. */
function framed({ head, dataBytes, tail }: Frame, allocate: (bytes: number) => Buffer): Buffer {
  const block = allocate(head.length + dataBytes + tail.length)
  block.set(head)
  block.set(tail, head.length + dataBytes)
  return block
}

import { LARGEST_MESSAGE_BYTES } from '../../content/bitswap/messages.js'
import type { BlockId, Link } from '../../content/unixfs/block.js'
import { inlineBytes, isBlock, isInline } from '../../content/unixfs/hashes.js'
import { isRaw, readNode, type UnixFsNode } from '../../content/unixfs/read-node.js'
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

export interface HoldingsListener {
  onChange(added: readonly BlockId[], evicted: readonly BlockId[]): void
}

/** The blocks of a copy. File data is read from the files themselves, and checked each time. */
export class Holdings {
  listener: HoldingsListener | undefined
  readonly #records: Records
  #index: BlockIndex = new Map()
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

  /** Remembers all of a verified DAG-PB block but a file's data. */
  keepNode(link: Link, block: Uint8Array, node: UnixFsNode): void {
    if (isRaw(link) || isInline(link.id)) return
    const dataBytes = node.type === 'file' ? node.data.length : 0
    const cut =
      node.type === 'file' && dataBytes > 0 ? node.data.byteOffset - block.byteOffset : block.length
    const [head, tail] = [block.subarray(0, cut), block.subarray(cut + dataBytes)]
    this.#records.setFrame(link.id, { head, dataBytes, tail })
    if (dataBytes === 0) this.hold(link.id, null)
  }

  hold(id: BlockId, place: Place | null): void {
    if (isInline(id)) return
    const isNew = !this.#index.has(id)
    this.#index.set(id, place)
    if (isNew) this.listener?.onChange([id], [])
  }

  evictFrom(files: ReadonlySet<HeldFile>): void {
    const evicted: BlockId[] = []
    for (const [id, place] of this.#index) if (place && files.has(place.file)) evicted.push(id)
    for (const id of evicted) this.#index.delete(id)
    this.listener?.onChange([], evicted)
  }

  replaceIndex(index: BlockIndex): void {
    const before = this.#index
    this.#index = index
    const onlyIn = (one: BlockIndex, other: BlockIndex) =>
      [...one.keys()].filter((id) => !other.has(id))
    this.listener?.onChange(onlyIn(index, before), onlyIn(before, index))
  }

  #read(id: BlockId, allocate: (bytes: number) => Buffer): Uint8Array | undefined {
    const place = this.#index.get(id)
    if (place === undefined) return undefined
    const block = this.#readFrom(id, place, allocate)
    if (block !== undefined) return block
    this.#index.delete(id)
    this.listener?.onChange([], [id])
    return undefined
  }

  #readFrom(
    id: BlockId,
    place: Place | null,
    allocate: (bytes: number) => Buffer,
  ): Uint8Array | undefined {
    let frame = place?.isFramed === false ? bare(place.length) : this.#records.frame(id)
    if (place && isInline(id)) frame = inlineFrame(id, place)
    if (frame === undefined || frame.dataBytes > LARGEST_MESSAGE_BYTES) return undefined
    const block = framed(frame, allocate)
    const data = block.subarray(frame.head.length, frame.head.length + frame.dataBytes)
    if (place && !readAt(place.file.path, place.offset, data)) return undefined
    return isBlock(id, block) ? block : undefined
  }

  readonly #reused = (bytes: number): Buffer => {
    if (this.#scratch.length < bytes) this.#scratch = Buffer.allocUnsafe(bytes)
    return this.#scratch.subarray(0, bytes)
  }
}

const bare = (dataBytes: number): Frame => ({ head: NO_BYTES, dataBytes, tail: NO_BYTES })

function inlineFrame(id: BlockId, { isFramed, length }: Place): Frame {
  if (!isFramed) return bare(length)
  const block = inlineBytes(id)
  const node = readNode({ id, codec: 0x70, totalBytes: 0 }, block)
  const cut = node.type === 'file' ? node.data.byteOffset - block.byteOffset : 0
  return { head: block.subarray(0, cut), dataBytes: length, tail: block.subarray(cut + length) }
}

/** With a gap for the data. */
function framed({ head, dataBytes, tail }: Frame, allocate: (bytes: number) => Buffer): Buffer {
  const block = allocate(head.length + dataBytes + tail.length)
  block.set(head)
  block.set(tail, head.length + dataBytes)
  return block
}

import { type BlockId, idOfMultihash, multihashOfId } from '../unixfs/block.js'
import { type Chunk, chunksOf, LONGEST_CHUNK_BYTES, SHORTEST_CHUNK_BYTES } from './chunks.js'

// docs/reference/patches.md describes these bytes.

export const PATCH_PROTOCOL = '/softstate/patch/1.0.0'
export const LARGEST_BLOCK_BYTES = 1024 * 1024
const RANGE_BYTES = 8
const CHUNK_BYTES = 6
const MOST_RANGES = LARGEST_BLOCK_BYTES / SHORTEST_CHUNK_BYTES
export const LARGEST_QUESTION_BYTES = 256 + MOST_RANGES * RANGE_BYTES
/** The answer about a block that the holder lacks, or that the peer may not read. */
const LACKING = new Uint8Array()

export interface Range {
  offset: number
  length: number
}

/** It asks for those bytes of a block, or with no ranges for its *sketch*: the list of its chunks. */
export interface Question {
  id: BlockId
  ranges: readonly Range[]
}

export const bytesIn = (ranges: readonly Range[]): number =>
  ranges.reduce((sum, { length }) => sum + length, 0)

export function encodeQuestion({ id, ranges }: Question): Uint8Array {
  const multihash = multihashOfId(id)
  const list = Buffer.alloc(ranges.length * RANGE_BYTES)
  for (const [index, { offset, length }] of ranges.entries()) {
    list.writeUInt32BE(offset, index * RANGE_BYTES)
    list.writeUInt32BE(length, index * RANGE_BYTES + 4)
  }
  return Buffer.concat([Uint8Array.of(multihash.length), multihash, list])
}

/** @throws For malformed bytes. No byte can be asked for twice, so no answer outgrows its block. */
export function decodeQuestion(bytes: Uint8Array): Question {
  const listAt = 1 + bytes[0]
  const listBytes = bytes.length - listAt
  if (!(listAt > 1 && listBytes >= 0 && listBytes % RANGE_BYTES === 0))
    throw new RangeError('A question is cut short')
  const list = new DataView(bytes.buffer, bytes.byteOffset + listAt, listBytes)
  const ranges: Range[] = []
  for (let at = 0, end = 0; at < listBytes; at += RANGE_BYTES) {
    const [offset, length] = [list.getUint32(at), list.getUint32(at + 4)]
    if (offset < end || length === 0 || offset + length > LARGEST_BLOCK_BYTES)
      throw new RangeError('A range is empty, out of order or past any block')
    ranges.push({ offset, length })
    end = offset + length
  }
  return { id: idOfMultihash(bytes.subarray(1, listAt)), ranges }
}

/** @throws If the question does not fit the block. That is no denial, since Bitswap may still bring it. */
export function answerTo({ ranges }: Question, block: Uint8Array | undefined): Uint8Array {
  if (block === undefined) return LACKING
  const end = Math.max(1, ...ranges.map(({ offset, length }) => offset + length))
  if (block.length > LARGEST_BLOCK_BYTES || block.length < end)
    throw new RangeError('The block is too large to patch, or ends before a range does')
  if (ranges.length === 0) return encodeSketch(chunksOf(block))
  return Buffer.concat(ranges.map(({ offset, length }) => block.subarray(offset, offset + length)))
}

function encodeSketch(chunks: readonly Chunk[]): Uint8Array {
  const sketch = Buffer.alloc(chunks.length * CHUNK_BYTES)
  for (const [index, { length, checksum }] of chunks.entries()) {
    sketch.writeUInt16BE(length, index * CHUNK_BYTES)
    sketch.writeUInt32BE(checksum, index * CHUNK_BYTES + 2)
  }
  return sketch
}

/** @throws Unless the chunks are of lengths that cutting gives, and make up `blockBytes`. */
export function decodeSketch(bytes: Uint8Array, blockBytes: number): Chunk[] {
  if (bytes.length % CHUNK_BYTES !== 0) throw new RangeError('A sketch is cut short')
  const sketch = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  const chunks: Chunk[] = []
  let offset = 0
  for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
    const length = sketch.getUint16(at)
    const left = blockBytes - offset
    const isShort = length === 0 || length < Math.min(SHORTEST_CHUNK_BYTES, left)
    if (isShort || length > Math.min(LONGEST_CHUNK_BYTES, left))
      throw new RangeError('A chunk has a length that no block gives')
    chunks.push({ offset, length, checksum: sketch.getUint32(at + 2) })
    offset += length
  }
  if (offset !== blockBytes) throw new RangeError('A sketch is of a shorter block')
  return chunks
}

/** @throws If `answer` is not as long as the ranges. */
export function fillRanges(block: Uint8Array, ranges: readonly Range[], answer: Uint8Array): void {
  if (answer.length !== bytesIn(ranges)) throw new RangeError('An answer has the wrong length')
  let at = 0
  for (const { offset, length } of ranges) {
    block.set(answer.subarray(at, at + length), offset)
    at += length
  }
}

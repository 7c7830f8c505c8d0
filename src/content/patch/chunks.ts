import { createHash } from 'node:crypto'
import { crc32 } from 'node:zlib'

// Cuts bytes where their content says, so that two files are cut alike wherever they agree, however
// far that is shifted. Both ends of the protocol must cut in the same way.

/** Most of a usual chunk, since these bytes need not be hashed. */
export const SHORTEST_CHUNK_BYTES = 1024
export const LONGEST_CHUNK_BYTES = 8 * 1024
/** The rolling hash has forgotten a byte after this many more. */
const WINDOW_BYTES = 32
/** One hash in 512 is below this. */
const CUT_BELOW = -(2 ** 31) + 2 ** 23
const NOISE = createHash('shake128', { outputLength: 4 * 256 }).digest()
const GEAR = Int32Array.from({ length: 256 }, (_, byte) => NOISE.readInt32BE(4 * byte))

export interface Chunk {
  offset: number
  length: number
  /** Weak, since the block's own hash checks the result. */
  checksum: number
}

export const checksumOf = (bytes: Uint8Array): number => crc32(bytes)

export function chunksOf(bytes: Uint8Array): Chunk[] {
  const chunks: Chunk[] = []
  for (let offset = 0; offset < bytes.length; ) {
    const end = endOfChunk(bytes, offset)
    chunks.push({ offset, length: end - offset, checksum: checksumOf(bytes.subarray(offset, end)) })
    offset = end
  }
  return chunks
}

/** Text that repeats itself may have no hash that is low enough. It is cut at its lowest. */
function endOfChunk(bytes: Uint8Array, start: number): number {
  const first = start + SHORTEST_CHUNK_BYTES
  const limit = Math.min(start + LONGEST_CHUNK_BYTES, bytes.length)
  if (first >= limit) return limit
  let hash = 0
  for (let at = first - WINDOW_BYTES; at < first; at++) hash = ((hash << 1) + GEAR[bytes[at]]) | 0
  let lowest = hash
  let end = first
  for (let at = first; at < limit; at++) {
    if (hash <= lowest) {
      if (hash < CUT_BELOW) return at
      lowest = hash
      end = at
    }
    hash = ((hash << 1) + GEAR[bytes[at]]) | 0
  }
  return limit === bytes.length ? limit : end
}

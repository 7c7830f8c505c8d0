import { hash } from 'node:crypto'
import { NEWLINE } from './input.js'
import { Kernel } from './kernel.js'

export const BATCH_RECORDS = 8192
export const FINGERPRINT_WORDS = 5
export const FINGERPRINT_BYTES = 4 * FINGERPRINT_WORDS
/** A longer id gives way to its SHA-256. The first is part of the stored format. */
const MAX_PLAIN_ID_BYTES = { stored: 64, fingerprinted: 4096 }
const DIGEST_BYTES = 32
/** How many times its line an id can be: `1e20,` is written out as 22 bytes. */
const MAX_ID_GROWTH = 5

/**
 * Some records of one block of input, and their ids, as ranges of one reused buffer: no object or
 * string is made for a line. The block comes first, then the ids that are not its own bytes, and
 * at the very end the fingerprints.
 */
export class Batch {
  readonly kernel = new Kernel()
  count = 0
  readonly idStarts = new Uint32Array(BATCH_RECORDS)
  readonly idEnds = new Uint32Array(BATCH_RECORDS)
  /** 1 for each record that is to be passed on. */
  readonly fresh = new Uint8Array(BATCH_RECORDS)
  readonly #starts = new Uint32Array(BATCH_RECORDS)
  readonly #ends = new Uint32Array(BATCH_RECORDS)
  readonly #maxPlainIdBytes: number
  #blockBytes = 0
  #idsEnd = 0

  constructor(ids: 'stored' | 'fingerprinted') {
    this.#maxPlainIdBytes = MAX_PLAIN_ID_BYTES[ids]
  }

  get bytes(): Buffer {
    return this.kernel.text
  }

  /** Takes a new block, and returns its length. */
  load(pieces: Uint8Array[]): number {
    this.#blockBytes = pieces.reduce((sum, piece) => sum + piece.length, 0)
    const needed = (1 + MAX_ID_GROWTH) * this.#blockBytes + BATCH_RECORDS * FINGERPRINT_BYTES
    // A power of two, so that it seldom grows, and the fingerprints start at a whole word.
    this.kernel.reserve(2 ** Math.ceil(Math.log2(needed)))
    let at = 0
    for (const piece of pieces) {
      this.bytes.set(piece, at)
      at += piece.length
    }
    this.clear()
    return this.#blockBytes
  }

  clear(): void {
    this.count = 0
    this.#idsEnd = this.#blockBytes
  }

  /** A record whose id is a part of its own text. */
  add(start: number, end: number, idStart: number, idEnd: number): void {
    if (idEnd - idStart <= this.#maxPlainIdBytes) this.#add(start, end, idStart, idEnd)
    else this.#addHashed(start, end, this.bytes.subarray(idStart, idEnd))
  }

  /** `id` starts with no newline, and holds no lone surrogate. */
  addWithText(start: number, end: number, id: string | Buffer): void {
    if (Buffer.byteLength(id) > this.#maxPlainIdBytes) this.#addHashed(start, end, id)
    else if (typeof id === 'string')
      this.#addWritten(start, end, this.bytes.write(id, this.#idsEnd))
    else this.#addWritten(start, end, id.copy(this.bytes, this.#idsEnd))
  }

  id(index: number): Uint8Array {
    const start = this.idStarts[index]
    const { buffer, byteOffset } = this.bytes
    return new Uint8Array(buffer, byteOffset + start, this.idEnds[index] - start)
  }

  /** Those of the ids from `from` up to `to`. Good until the next call. */
  fingerprints(from = 0, to = this.count): Int32Array {
    const { bytes, idStarts, idEnds } = this
    const { calls } = this.kernel
    const first = bytes.length - BATCH_RECORDS * FINGERPRINT_BYTES
    for (let at = from, target = first; at < to; at++, target += FINGERPRINT_BYTES) {
      calls.fingerprint(idStarts[at], idEnds[at], target)
    }
    return new Int32Array(bytes.buffer, bytes.byteOffset + first, (to - from) * FINGERPRINT_WORDS)
  }

  /** Moves the fresh records among `from` up to `to` together, over the others and their ids. */
  gatherFresh(from: number, to: number): { bytes: Buffer; count: number } {
    const { bytes, fresh } = this
    const [starts, ends] = [this.#starts, this.#ends]
    let end = starts[from]
    let count = 0
    for (let at = from; at < to; at++) {
      if (fresh[at] === 0) continue
      const runStart = starts[at]
      count++
      for (; at + 1 < to && fresh[at + 1] === 1 && starts[at + 1] === ends[at]; at++) count++
      if (runStart !== end) bytes.copyWithin(end, runStart, ends[at])
      end += ends[at] - runStart
    }
    return { bytes: bytes.subarray(starts[from], end), count }
  }

  /** No other id starts with a newline, so a short id can never pass for a digest. */
  #addHashed(start: number, end: number, id: string | Buffer): void {
    this.bytes[this.#idsEnd] = NEWLINE
    this.bytes.write(hash('sha256', id, 'binary'), this.#idsEnd + 1, DIGEST_BYTES, 'latin1')
    this.#addWritten(start, end, 1 + DIGEST_BYTES)
  }

  #addWritten(start: number, end: number, idBytes: number): void {
    this.#add(start, end, this.#idsEnd, this.#idsEnd + idBytes)
    this.#idsEnd += idBytes
  }

  #add(start: number, end: number, idStart: number, idEnd: number): void {
    const at = this.count++
    this.#starts[at] = start
    this.#ends[at] = end
    this.idStarts[at] = idStart
    this.idEnds[at] = idEnd
  }
}

import { hash } from 'node:crypto'
import { NEWLINE } from './input.js'

export const BATCH_RECORDS = 8192
const MAX_PLAIN_ID_BYTES = 64
const DIGEST_BYTES = 32

/**
 * Some records of one block of input, and their ids, as ranges of one reused buffer: no object or
 * string is made for a line. The block comes first, and after it the ids that are not its own bytes.
 */
export class Batch {
  bytes = Buffer.alloc(0)
  count = 0
  readonly idStarts = new Uint32Array(BATCH_RECORDS)
  readonly idEnds = new Uint32Array(BATCH_RECORDS)
  /** 1 for each record that is to be passed on. */
  readonly fresh = new Uint8Array(BATCH_RECORDS)
  readonly #starts = new Uint32Array(BATCH_RECORDS)
  readonly #ends = new Uint32Array(BATCH_RECORDS)
  #blockBytes = 0
  #idsEnd = 0

  /** Takes a new block, and returns its length. */
  load(pieces: Buffer[]): number {
    this.#blockBytes = pieces.reduce((sum, piece) => sum + piece.length, 0)
    const needed = this.#blockBytes + BATCH_RECORDS * MAX_PLAIN_ID_BYTES
    if (needed > this.bytes.length) this.bytes = Buffer.allocUnsafeSlow(Math.ceil(needed * 1.25))
    pieces.reduce((at, piece) => at + piece.copy(this.bytes, at), 0)
    this.clear()
    return this.#blockBytes
  }

  clear(): void {
    this.count = 0
    this.#idsEnd = this.#blockBytes
  }

  /** A record whose id is a part of its own text. */
  add(start: number, end: number, idStart: number, idEnd: number): void {
    if (idEnd - idStart <= MAX_PLAIN_ID_BYTES) this.#add(start, end, idStart, idEnd)
    else this.#addHashed(start, end, this.bytes.subarray(idStart, idEnd))
  }

  /** `id` holds no newline and no lone surrogate. */
  addWithText(start: number, end: number, id: string): void {
    if (Buffer.byteLength(id) > MAX_PLAIN_ID_BYTES) this.#addHashed(start, end, id)
    else this.#addWritten(start, end, this.bytes.write(id, this.#idsEnd, MAX_PLAIN_ID_BYTES))
  }

  /** The length of all its ids together. */
  idBytes(): number {
    let bytes = 0
    for (let at = 0; at < this.count; at++) bytes += this.idEnds[at] - this.idStarts[at]
    return bytes
  }

  id(index: number): Uint8Array {
    const start = this.idStarts[index]
    return new Uint8Array(this.bytes.buffer, start, this.idEnds[index] - start)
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

  /** No other id holds a newline, so a short id can never pass for a digest. */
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

import { type Chunk, checksumOf } from './chunks.js'
import { bytesIn, type Range } from './messages.js'

/** Each further read at the same shift is four times as long. */
const FIRST_READ_BYTES = 32 * 1024

/** A file that is likely to have much of a wanted block, such as its earlier version. */
export interface OlderFile {
  size: number
  /** Of the file that is wanted. */
  newSize: number
  /** Fills `into`. False if it cannot. */
  read(offset: number, into: Uint8Array): boolean
}

/** A *shift* is how much further on some bytes lie in the older file than in the new one. */
export interface Match {
  /** Whole but for the gaps. */
  block: Uint8Array
  gaps: Range[]
  /** Of its first and last chunk, if they were found. Its neighbours are likely to have the same. */
  firstShift?: number
  lastShift?: number
}

/** One block, as far as it is put together. The older file is read straight into it. */
export class Search {
  readonly #file: OlderFile
  readonly #chunks: readonly Chunk[]
  readonly #start: number
  readonly #block: Uint8Array
  /** For each chunk that is found. */
  readonly #shifts: Array<number | undefined>
  /** The chunks from `first` to before `end` hold what lies at `shift`. */
  #loaded = { shift: Number.NaN, first: 0, end: 0, bytes: 0 }

  /** @param place Where the block lies in the new file. */
  constructor(file: OlderFile, chunks: readonly Chunk[], place: Range) {
    this.#file = file
    this.#chunks = chunks
    this.#start = place.offset
    this.#block = Buffer.allocUnsafe(place.length)
    this.#shifts = chunks.map(() => undefined)
  }

  /** What a wider search may still find. The chunk at each end of a gap has an edit in it, and is nowhere. */
  get findableBytes(): number {
    const isInGap = (index: number): boolean => this.#shifts[index] === undefined
    return bytesIn(
      this.#chunks.filter((_, index) => isInGap(index - 1) && isInGap(index) && isInGap(index + 1)),
    )
  }

  /**
   * Tries each unfound chunk at the shift of the last find, and then by the index. Gives the last shift.
   *
   * @param onLost Told where in the older file each run of finds ends, so that it may index there.
   */
  look(
    likelyShift: number,
    offsetOf: (checksum: number) => number | undefined,
    onLost?: (offset: number) => void,
  ): number | undefined {
    let shift = likelyShift
    for (let index = 0; index < this.#chunks.length; index++) {
      if (this.#shifts[index] !== undefined || this.#take(index, shift)) continue
      const { offset, checksum } = this.#chunks[index]
      if (index === 0 || this.#shifts[index - 1] !== undefined)
        onLost?.(this.#start + offset + shift)
      const found = offsetOf(checksum)
      if (found === undefined || !this.#take(index, found - this.#start - offset)) continue
      shift = found - this.#start - offset
      // The first chunks after an edit, or of a block, are cut unlike the file's, so no index has them.
      const loaded = this.#loaded
      for (let back = index - 1; this.#take(back, shift, 0); ) back--
      this.#loaded = loaded
    }
    return this.#shifts.findLast((each) => each !== undefined)
  }

  result(): Match {
    const gaps: Range[] = []
    for (const [index, { offset, length }] of this.#chunks.entries()) {
      if (this.#shifts[index] !== undefined) continue
      const last = gaps.at(-1)
      if (last && last.offset + last.length === offset) last.length += length
      else gaps.push({ offset, length })
    }
    return { block: this.#block, gaps, firstShift: this.#shifts[0], lastShift: this.#shifts.at(-1) }
  }

  /** False if there is no such chunk, it is found already, or other bytes lie at that shift. */
  #take(index: number, shift: number, aheadBytes = FIRST_READ_BYTES): boolean {
    if (index < 0 || this.#shifts[index] !== undefined) return false
    const { offset, length, checksum } = this.#chunks[index]
    if (!this.#load(index, shift, aheadBytes)) return false
    if (checksumOf(this.#block.subarray(offset, offset + length)) !== checksum) return false
    this.#shifts[index] = shift
    return true
  }

  /** Reads that chunk, and unfound ones after it. False if the file has no such bytes. */
  #load(first: number, shift: number, aheadBytes: number): boolean {
    const before = this.#loaded
    const goesOn = shift === before.shift && first >= before.first
    if (goesOn && first < before.end) return true
    const { offset } = this.#chunks[first]
    const from = this.#start + offset + shift
    const wishedBytes = goesOn ? Math.max(4 * before.bytes, aheadBytes) : aheadBytes
    let [end, bytes] = [first, 0]
    do {
      const { length } = this.#chunks[end]
      if (from + bytes + length > this.#file.size) break
      bytes += length
    } while (++end < this.#chunks.length && this.#shifts[end] === undefined && bytes < wishedBytes)
    if (from < 0 || bytes === 0) return false
    const isRead = this.#file.read(from, this.#block.subarray(offset, offset + bytes))
    this.#loaded = { shift, first, end: isRead ? end : first, bytes }
    return isRead
  }
}

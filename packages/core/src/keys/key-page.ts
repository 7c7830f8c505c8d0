import { grown } from './columns.js'
import { decodeKey, type Key } from './key.js'
import { SHAPE_BITS, wordCountOf } from './shape.js'

export const PAGE_BITS = 10
export const PAGE_SLOTS = 1 << PAGE_BITS

const SHAPE_MASK = (1 << SHAPE_BITS) - 1
/** No key has this place, because no encoding is 3. */
const VACANT = -1
/** What the engine and the allocator spend on a page's objects. */
const OVERHEAD_BYTES = 300

/**
 * The keys of 1,024 neighbouring slots. Pages let a table grow without copying its keys.
 *
 * While all keys have one shape, as digests and UUIDs do, a key's place follows from its row and
 * costs no memory. After that the page records each place, and repacks itself when it is full.
 */
export class KeyPage {
  #words: Int32Array
  readonly #commonShape: number
  /** For each row of a mixed page: where its words start, above its shape. */
  #places: Int32Array | undefined = undefined
  #usedWords = 0

  constructor(shape: number, rows: number) {
    this.#commonShape = shape
    this.#words = new Int32Array(rows * wordCountOf(shape))
  }

  get byteLength(): number {
    const placesBytes = this.#places ? this.#places.byteLength + OVERHEAD_BYTES : 0
    return this.#words.byteLength + OVERHEAD_BYTES + placesBytes
  }

  holds(row: number, key: Key): boolean {
    const place = this.#placeOf(row)
    if ((place & SHAPE_MASK) !== key.shape) return false
    const start = place >>> SHAPE_BITS
    const held = this.#words
    const { words } = key
    let difference = 0
    for (let at = wordCountOf(key.shape) - 1; at >= 0; at--) {
      difference |= held[start + at] ^ words[at]
    }
    return difference === 0
  }

  /** Reads the key's first and last words, which may lie in two cache lines. */
  ends(row: number): number {
    const place = this.#placeOf(row)
    const start = place >>> SHAPE_BITS
    return this.#words[start] ^ this.#words[start + wordCountOf(place & SHAPE_MASK) - 1]
  }

  shapeAt(row: number): number {
    return this.#placeOf(row) & SHAPE_MASK
  }

  decode(row: number): string | Uint8Array {
    const place = this.#placeOf(row)
    return decodeKey(this.#words, place >>> SHAPE_BITS, place & SHAPE_MASK)
  }

  /** Replaces the row's key. Rows are first written in order. */
  write(row: number, key: Key): void {
    const count = wordCountOf(key.shape)
    let start = row * count
    if (this.#places !== undefined || key.shape !== this.#commonShape) {
      start = this.#allocate(row, key.shape)
    } else if (start === this.#usedWords) {
      this.#usedWords += count
      if (start === this.#words.length) this.#words = grown(this.#words, 2 * start)
    }
    const held = this.#words
    const { words } = key
    for (let at = 0; at < count; at++) held[start + at] = words[at]
  }

  #placeOf(row: number): number {
    if (this.#places !== undefined) return this.#places[row]
    return ((row * wordCountOf(this.#commonShape)) << SHAPE_BITS) | this.#commonShape
  }

  #allocate(row: number, shape: number): number {
    this.#places ??= this.#listPlaces()
    const places = this.#places
    const count = wordCountOf(shape)
    let start = places[row] >>> SHAPE_BITS
    if (places[row] === VACANT || wordCountOf(places[row] & SHAPE_MASK) !== count) {
      const neededWords = this.#usedWords + count
      // The page was sized by its first key, which may have been far longer than the rest.
      const isOversized =
        row === PAGE_SLOTS - 1 && places[row] === VACANT && this.#words.length > 1.25 * neededWords
      places[row] = VACANT
      if (isOversized || neededWords > this.#words.length) this.#repack(places, count)
      start = this.#usedWords
      this.#usedWords += count
    }
    places[row] = (start << SHAPE_BITS) | shape
    return start
  }

  #listPlaces(): Int32Array {
    const places = new Int32Array(PAGE_SLOTS).fill(VACANT)
    const rows = this.#usedWords / wordCountOf(this.#commonShape)
    for (let row = 0; row < rows; row++) places[row] = this.#placeOf(row)
    return places
  }

  /** Closes the gaps, and leaves a quarter spare so that repacking costs constant time a write. */
  #repack(places: Int32Array, extraWords: number): void {
    let neededWords = extraWords
    for (let row = 0; row < PAGE_SLOTS; row++) {
      if (places[row] !== VACANT) neededWords += wordCountOf(places[row] & SHAPE_MASK)
    }
    const old = this.#words
    const packed = new Int32Array(neededWords + (neededWords >> 2))
    let used = 0
    for (let row = 0; row < PAGE_SLOTS; row++) {
      if (places[row] === VACANT) continue
      const shape = places[row] & SHAPE_MASK
      const start = places[row] >>> SHAPE_BITS
      const end = start + wordCountOf(shape)
      places[row] = (used << SHAPE_BITS) | shape
      for (let at = start; at < end; at++) packed[used++] = old[at]
    }
    this.#words = packed
    this.#usedWords = used
  }
}

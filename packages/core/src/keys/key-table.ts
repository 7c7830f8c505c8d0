import { grown } from './columns.js'
import type { Key } from './key.js'
import { KeyPage, PAGE_BITS, PAGE_SLOTS } from './key-page.js'

/** No slot. */
export const NONE = -1
/** Beyond this, an index entry has no room for the slot number. */
export const MAX_SLOTS = 2 ** 28

const FIRST_CAPACITY = 16
const FIRST_INDEX_BITS = 8
const ROW_MASK = PAGE_SLOTS - 1
const DISTANCE_BITS = 3
/** A distance of this or more must be worked out from the hash. */
const FAR = (1 << DISTANCE_BITS) - 1
/** A smaller index stays in cache. It is kept sparse, so that its branches are easy to predict. */
const LARGE_INDEX_BITS = 15

/**
 * Maps keys to small whole numbers, so that owners keep their values in typed arrays of `capacity`
 * elements. A key keeps its slot until it is removed; the slot freed last is used first. All keys
 * given to one table must come from one hasher.
 *
 * The index is open-addressed, probed linearly and at most about half full. The top bits of a key's
 * hash name its home entry. An entry is one word:
 *
 *     | tag: the next bits of the hash | slot + 1 | distance from its home entry |
 *
 * So a lookup passes over other keys, and a removal closes its gap, without leaving the index.
 */
export class KeyTable {
  size = 0
  capacity = 0
  /** Never read. Storing what a prefetch loaded keeps the compiler from dropping the loads. */
  prefetched = 0
  readonly #maxSlots: number
  readonly #pages: KeyPage[] = []
  /** The hash of each key. A free slot holds the next free slot instead. */
  #hashes = new Int32Array(0)
  #firstFree = NONE
  #indexBits = FIRST_INDEX_BITS
  #index = new Int32Array(1 << FIRST_INDEX_BITS)

  /** The owner never holds more than `maxSlots` keys, so the table never grows past that. */
  constructor(maxSlots = MAX_SLOTS) {
    this.#maxSlots = Math.min(maxSlots, MAX_SLOTS)
  }

  get byteLength(): number {
    const arrayBytes = this.#index.byteLength + this.#hashes.byteLength
    return this.#pages.reduce((bytes, page) => bytes + page.byteLength, arrayBytes)
  }

  /** Slots never move, so it is the owner that shrinks a table, by filling a new one. */
  get isMostlyUnused(): boolean {
    return this.capacity > 4096 && this.size < this.capacity / 32
  }

  /** Whether the index is too large to stay in cache, so that prefetching pays. */
  get isLarge(): boolean {
    return this.#indexBits > LARGE_INDEX_BITS
  }

  /**
   * Brings the key's index entry into the cache. Several calls in a row wait for memory together,
   * which costs little more than one wait.
   */
  prefetch(hash: number): void {
    this.prefetched = this.#index[hash >>> (32 - this.#indexBits)]
  }

  prefetchKey(slot: number): void {
    this.prefetched = this.#pages[slot >> PAGE_BITS].ends(slot & ROW_MASK)
  }

  shapeAt(slot: number): number {
    return this.#pages[slot >> PAGE_BITS].shapeAt(slot & ROW_MASK)
  }

  /** The memory that `size` keys need besides their own bytes, if the owner has `slotBytes` each. */
  overheadFor(size: number, slotBytes: number): number {
    let capacity = Math.max(this.capacity, FIRST_CAPACITY)
    while (capacity < size) capacity *= 2
    let bits = this.#indexBits
    while (size > mostKeys(bits)) bits++
    return Math.min(capacity, this.#maxSlots) * (4 + slotBytes) + 4 * (1 << bits)
  }

  hashAt(slot: number): number {
    return this.#hashes[slot]
  }

  /** Whether this is the key of a slot that is in use. */
  holds(slot: number, key: Key): boolean {
    return this.#pages[slot >> PAGE_BITS].holds(slot & ROW_MASK, key)
  }

  find(key: Key): number {
    const index = this.#index
    const bits = this.#indexBits
    const mask = (1 << bits) - 1
    const slotField = mask << DISTANCE_BITS
    let expected = (key.hash << bits) & ~(slotField | FAR)
    for (let at = key.hash >>> (32 - bits); ; at = (at + 1) & mask) {
      const entry = index[at]
      if (entry === 0) return NONE
      if ((entry & ~slotField) === expected) {
        const slot = slotOf(entry, slotField)
        if (this.holds(slot, key)) return slot
      }
      if ((expected & FAR) !== FAR) expected++
    }
  }

  /** Adds a key that is not in the table, and returns its slot. */
  add(key: Key): number {
    let slot = this.#firstFree
    if (slot === NONE) slot = this.#newSlot(key)
    else this.#firstFree = this.#hashes[slot]
    this.#pages[slot >> PAGE_BITS].write(slot & ROW_MASK, key)
    this.#hashes[slot] = key.hash
    this.#enter(slot, key.hash)
    this.size++
    return slot
  }

  remove(slot: number): void {
    const index = this.#index
    const bits = this.#indexBits
    const mask = (1 << bits) - 1
    const slotField = mask << DISTANCE_BITS
    const wanted = (slot + 1) << DISTANCE_BITS
    let gap = this.#hashes[slot] >>> (32 - bits)
    while ((index[gap] & slotField) !== wanted) gap = (gap + 1) & mask

    // Later entries move back into the gap, so no tombstone is left to slow lookups down.
    for (let at = (gap + 1) & mask; index[at] !== 0; at = (at + 1) & mask) {
      const entry = index[at]
      let distance = entry & FAR
      if (distance === FAR) {
        distance = (at - (this.#hashes[slotOf(entry, slotField)] >>> (32 - bits))) & mask
      }
      const distanceAtGap = distance - ((at - gap) & mask)
      if (distanceAtGap < 0) continue
      index[gap] = (entry & ~FAR) | Math.min(distanceAtGap, FAR)
      gap = at
    }
    index[gap] = 0
    this.#hashes[slot] = this.#firstFree
    this.#firstFree = slot
    this.size--
  }

  /** A copy of the slot's key. */
  keyAt(slot: number): string | Uint8Array {
    return this.#pages[slot >> PAGE_BITS].decode(slot & ROW_MASK)
  }

  #enter(slot: number, hash: number): void {
    const index = this.#index
    const bits = this.#indexBits
    const mask = (1 << bits) - 1
    const home = hash >>> (32 - bits)
    let at = home
    while (index[at] !== 0) at = (at + 1) & mask
    const tag = (hash << bits) & ~((mask << DISTANCE_BITS) | FAR)
    index[at] = tag | ((slot + 1) << DISTANCE_BITS) | Math.min((at - home) & mask, FAR)
  }

  /** With no slot free, those in use are exactly 0 to `size - 1`. */
  #newSlot(key: Key): number {
    const slot = this.size
    if (slot === this.capacity) this.#growSlots()
    if (slot >= mostKeys(this.#indexBits)) this.#growIndex()
    if ((slot & ROW_MASK) === 0) {
      this.#pages.push(new KeyPage(key.shape, slot === 0 ? FIRST_CAPACITY : PAGE_SLOTS))
    }
    return slot
  }

  #growSlots(): void {
    if (this.size === this.#maxSlots) throw new RangeError(`Cannot hold over ${this.size} keys`)
    const capacity = Math.min(Math.max(2 * this.capacity, FIRST_CAPACITY), this.#maxSlots)
    this.#hashes = grown(this.#hashes, capacity)
    this.capacity = capacity
  }

  /** An entry's place and tag give its new place, so both indexes are passed through in order. */
  #growIndex(): void {
    const old = this.#index
    const bits = this.#indexBits
    const slotField = (old.length - 1) << DISTANCE_BITS
    this.#index = new Int32Array(2 * old.length)
    this.#indexBits++
    for (let at = 0; at < old.length; at++) {
      const entry = old[at]
      if (entry === 0) continue
      const slot = slotOf(entry, slotField)
      const distance = entry & FAR
      const topOfHash = ((at - distance) << (32 - bits)) | ((entry & ~(slotField | FAR)) >>> bits)
      this.#enter(slot, distance === FAR ? this.#hashes[slot] : topOfHash)
    }
  }
}

/** A little over a half, so that the index and the owner's arrays never grow in the same call. */
function mostKeys(indexBits: number): number {
  return (1 << indexBits) * (indexBits < LARGE_INDEX_BITS ? 1 / 16 : 17 / 32)
}

function slotOf(entry: number, slotField: number): number {
  return ((entry & slotField) >>> DISTANCE_BITS) - 1
}

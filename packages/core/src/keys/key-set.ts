import { grown } from './columns.js'
import { HalfSipHash } from './half-siphash.js'
import { Key } from './key.js'
import { KeyTable, NONE } from './key-table.js'
import { MAX_KEY_LENGTH } from './shape.js'

/** A packed set of bytes or strings. Keys are copied in and out, and may be deleted while iterating. */
export class KeySet<Item extends Uint8Array | string = Uint8Array> implements Iterable<Item> {
  readonly #key = new Key(new HalfSipHash(32))
  #table = new KeyTable()
  #isHeld = new Uint8Array(0)

  get size(): number {
    return this.#table.size
  }

  has(item: Item): boolean {
    return this.#find(item) !== NONE
  }

  /** Returns whether the key is new. */
  add(item: Item): boolean {
    if (this.has(item)) return false
    const slot = this.#table.add(this.#key)
    if (slot === this.#isHeld.length) this.#isHeld = grown(this.#isHeld, this.#table.capacity)
    this.#isHeld[slot] = 1
    return true
  }

  /** Returns whether the key was held. */
  delete(item: Item): boolean {
    const slot = this.#find(item)
    if (slot === NONE) return false
    this.#table.remove(slot)
    this.#isHeld[slot] = 0
    // A set that has emptied after a burst gives its memory back.
    if (this.size === 0 && this.#table.isMostlyUnused) {
      this.#table = new KeyTable()
      this.#isHeld = new Uint8Array(0)
    }
    return true
  }

  *[Symbol.iterator](): Iterator<Item> {
    for (let slot = 0; slot < this.#isHeld.length; slot++) {
      if (this.#isHeld[slot]) yield this.#table.keyAt(slot) as Item
    }
  }

  #find(item: Item): number {
    if (item.length < 1 || item.length > MAX_KEY_LENGTH) {
      throw new RangeError(`A key must have a length of 1 to ${MAX_KEY_LENGTH}; got ${item.length}`)
    }
    return this.#table.find(this.#key.read(item))
  }
}

import { grown } from './columns.js'
import { HalfSipHash } from './half-siphash.js'
import { Key } from './key.js'
import { KeyTable, NONE } from './key-table.js'
import { MAX_KEY_LENGTH } from './shape.js'

/** A packed set of byte strings. Keys are copied in and out, and may be deleted while iterating. */
export class KeySet implements Iterable<Uint8Array> {
  readonly #key = new Key(new HalfSipHash(32))
  #table = new KeyTable()
  #isHeld = new Uint8Array(0)

  get size(): number {
    return this.#table.size
  }

  has(bytes: Uint8Array): boolean {
    return this.#find(bytes) !== NONE
  }

  /** Returns whether the key is new. */
  add(bytes: Uint8Array): boolean {
    if (this.has(bytes)) return false
    const slot = this.#table.add(this.#key)
    if (slot === this.#isHeld.length) this.#isHeld = grown(this.#isHeld, this.#table.capacity)
    this.#isHeld[slot] = 1
    return true
  }

  /** Returns whether the key was held. */
  delete(bytes: Uint8Array): boolean {
    const slot = this.#find(bytes)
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

  *[Symbol.iterator](): Iterator<Uint8Array> {
    for (let slot = 0; slot < this.#isHeld.length; slot++) {
      if (this.#isHeld[slot]) yield this.#table.keyAt(slot) as Uint8Array
    }
  }

  #find(bytes: Uint8Array): number {
    if (bytes.length < 1 || bytes.length > MAX_KEY_LENGTH) {
      throw new RangeError(`A key must have 1 to ${MAX_KEY_LENGTH} bytes; got ${bytes.length}`)
    }
    return this.#table.find(this.#key.readBytes(bytes))
  }
}

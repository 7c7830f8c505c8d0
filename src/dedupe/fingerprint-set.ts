import { FINGERPRINT_WORDS } from './batch.js'
import { outOfRoom } from './errors.js'
import type { Filter } from './filter.js'

/** The index then has 2^30 words, and a longer one's positions would not be small integers. */
const MAX_IDS = 2 ** 28
const FIRST_INDEX_BITS = 12
const MAX_LOAD = 3 / 4
const PAGE_BITS = 16
const PAGE_IDS = 1 << PAGE_BITS
/** All of a fingerprint but its first word. */
const REST_WORDS = FINGERPRINT_WORDS - 1
const GROUP_SIZE = 64

/**
 * A set of fingerprints that forgets nothing, and so needs no times and no order.
 *
 * The index is open-addressed and probed linearly. An entry is a fingerprint's first word, whose
 * top bits name its home, and its number, counted from 1. The other words lie in pages, by number,
 * and are read only when the first matches.
 */
export class FingerprintSet {
  size = 0
  /** Never read. Storing what a prefetch loaded keeps the compiler from dropping the loads. */
  prefetched = 0
  #indexBits = FIRST_INDEX_BITS
  #index = new Int32Array(2 << FIRST_INDEX_BITS)
  readonly #pages: Int32Array[] = []

  /** @throws {TooManyIdsError} Unless that many new ids would fit. */
  requireRoomFor(count: number, maxMemoryBytes: number): void {
    const size = this.size + count
    const words = 2 * 2 ** this.#bitsFor(size) + REST_WORDS * size
    if (size > MAX_IDS || 4 * words >= maxMemoryBytes) throw outOfRoom(this.size, maxMemoryBytes)
  }

  /** Adds each fingerprint in turn, and sets `fresh` to 1 for a new one, or else 0. */
  addAll(fingerprints: Int32Array, fresh: Uint8Array): void {
    const count = fingerprints.length / FINGERPRINT_WORDS
    const bits = this.#bitsFor(this.size + count)
    if (bits > this.#indexBits) this.#growIndex(bits)
    while (this.#pages.length * PAGE_IDS <= this.size + count) {
      this.#pages.push(new Int32Array(PAGE_IDS * REST_WORDS))
    }
    for (let first = 0; first < count; first += GROUP_SIZE) {
      const end = Math.min(first + GROUP_SIZE, count)
      this.#prefetch(fingerprints, first, end)
      for (let at = first; at < end; at++) {
        fresh[at] = this.#add(fingerprints, at * FINGERPRINT_WORDS) ? 1 : 0
      }
    }
  }

  /** A lookup mostly waits for memory, and these loads wait together. */
  #prefetch(fingerprints: Int32Array, first: number, end: number): void {
    const index = this.#index
    const bits = this.#indexBits
    let loaded = 0
    for (let at = first; at < end; at++) {
      loaded ^= index[homeOf(fingerprints[at * FINGERPRINT_WORDS], bits)]
    }
    this.prefetched = loaded & 1
  }

  #add(words: Int32Array, start: number): boolean {
    const index = this.#index
    const mask = index.length - 1
    const first = words[start]
    let at = homeOf(first, this.#indexBits)
    for (; index[at + 1] !== 0; at = (at + 2) & mask) {
      if (index[at] === first && this.#hasRest(index[at + 1], words, start + 1)) return false
    }
    const number = ++this.size
    index[at] = first
    index[at + 1] = number
    const page = this.#pages[number >> PAGE_BITS]
    const row = rowOf(number)
    for (let word = 0; word < REST_WORDS; word++) page[row + word] = words[start + 1 + word]
    return true
  }

  #hasRest(number: number, words: Int32Array, start: number): boolean {
    const page = this.#pages[number >> PAGE_BITS]
    const row = rowOf(number)
    let difference = 0
    for (let word = 0; word < REST_WORDS; word++)
      difference |= page[row + word] ^ words[start + word]
    return difference === 0
  }

  #bitsFor(size: number): number {
    let bits = this.#indexBits
    while (size > MAX_LOAD * 2 ** bits) bits++
    return bits
  }

  /** Entries keep their order, so both indexes are passed through from start to end. */
  #growIndex(bits: number): void {
    const old = this.#index
    // Filling it takes one page fault for each page, where a read and then a write would take two.
    const index = new Int32Array(2 * 2 ** bits).fill(0)
    const mask = index.length - 1
    for (let from = 0; from < old.length; from += 2) {
      if (old[from + 1] === 0) continue
      let at = homeOf(old[from], bits)
      while (index[at + 1] !== 0) at = (at + 2) & mask
      index[at] = old[from]
      index[at + 1] = old[from + 1]
    }
    this.#index = index
    this.#indexBits = bits
  }
}

/** In memory, with no cap and no retention. */
export function lastingFilter(maxMemoryBytes: number): Filter {
  const seen = new FingerprintSet()
  return {
    async pass(batch, emit) {
      seen.requireRoomFor(batch.count, maxMemoryBytes)
      // Safe before the write, because a failed one ends the set's life too.
      seen.addAll(batch.fingerprints(), batch.fresh)
      await emit(batch, 0, batch.count)
    },
  }
}

function homeOf(firstWord: number, indexBits: number): number {
  return (firstWord >>> (32 - indexBits)) << 1
}

function rowOf(number: number): number {
  return (number & (PAGE_IDS - 1)) * REST_WORDS
}

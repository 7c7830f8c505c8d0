import type { Keyspace } from './keyspace.js'

/** Fine enough to land among the 20 closest in a network of a few hundred thousand servers. */
const CELLS = 2 ** 16
const SHA2_256_HEADER = [0x12, 0x20]

/** A well-formed multihash, since servers may refuse to look up anything else. */
function keyFor(counter: number): Uint8Array {
  const key = new Uint8Array(SHA2_256_HEADER.length + 32)
  key.set(SHA2_256_HEADER)
  new DataView(key.buffer).setUint32(SHA2_256_HEADER.length, counter)
  return key
}

/**
 * Finds keys that hash to a chosen part of the keyspace. A lookup takes a key and not a position,
 * so this is how it is aimed. Every try is remembered, so the search gets cheaper with use.
 */
export class LookupKeys {
  readonly #counterInCell = new Uint32Array(CELLS)
  readonly #keyspace: Keyspace
  #counter = 0

  constructor(keyspace: Keyspace) {
    this.#keyspace = keyspace
  }

  /** A key in the aligned span of `width` around `position`, or as near as the cells allow. */
  near(position: number, width: number): Uint8Array {
    const cells = Math.max(1, width * CELLS)
    const firstCell = Math.floor((position * CELLS) / cells) * cells
    const found = this.#counterInCell.subarray(firstCell, firstCell + cells).find(Boolean)
    if (found) return keyFor(found)
    for (;;) {
      const key = keyFor(++this.#counter)
      const cell = Math.floor(this.#keyspace.position(key) * CELLS)
      this.#counterInCell[cell] = this.#counter
      if (cell >= firstCell && cell < firstCell + cells) return key
    }
  }
}

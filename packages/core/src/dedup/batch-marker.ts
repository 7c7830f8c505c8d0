import { Key } from '../keys/key.js'
import type { BloomSet } from './bloom-set.js'
import { ExactSet } from './exact-set.js'

const GROUP_SIZE = 32

/**
 * Marks ids a group at a time. On a large set a lookup mostly waits for memory, and a group whose
 * hashes are all known can wait once.
 */
export class BatchMarker {
  readonly #set: ExactSet | BloomSet
  readonly #keys: Key[]

  constructor(set: ExactSet | BloomSet) {
    this.#set = set
    this.#keys = Array.from({ length: GROUP_SIZE }, () => new Key(set.hasher))
  }

  /** `read` puts the id at a position into a key. Sets `fresh` to 1 for a new id, or else 0. */
  mark(
    count: number,
    read: (key: Key, position: number) => void,
    nowMs: number,
    fresh: Uint8Array,
  ): void {
    const set = this.#set
    const keys = this.#keys
    for (let first = 0; first < count; first += GROUP_SIZE) {
      const size = Math.min(GROUP_SIZE, count - first)
      for (let at = 0; at < size; at++) read(keys[at], first + at)
      if (set instanceof ExactSet) set.prefetch(keys, size)
      for (let at = 0; at < size; at++) fresh[first + at] = set.mark(keys[at], nowMs, false) ? 1 : 0
    }
  }
}

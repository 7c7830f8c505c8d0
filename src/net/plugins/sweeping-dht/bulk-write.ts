import { KeySet } from '@softstate/core/internal'
import type { ProvidedKeys } from './provided-keys.js'

const KEYS_PER_WRITE = 1_000

/** Stores the keys of one `provideMany`, as fast as the datastore takes them. */
export class BulkWrite {
  /** Those handed to the datastore so far. */
  readonly hashes: Uint8Array[] = []
  /** Cancelled since the call, and so later than it, even if the list has yet to come to them. */
  readonly cancelled = new KeySet()
  readonly #keys: ProvidedKeys
  #isAbandoned = false

  constructor(keys: ProvidedKeys) {
    this.#keys = keys
  }

  async run<Item>(
    items: Iterable<Item> | AsyncIterable<Item>,
    hashOf: (item: Item) => Uint8Array,
  ): Promise<void> {
    let previous: Promise<void> | undefined
    let latest: Promise<void> | undefined
    for await (const item of items) {
      if (this.#isAbandoned) return
      const hash = hashOf(item)
      if (this.cancelled.size > 0 && this.cancelled.has(hash)) continue
      const write = this.#keys.provide(hash)
      const count = this.hashes.push(hash)
      if (write !== latest) {
        // `previous` has ended, so this only notices a failure. `latest` is under way, and to wait
        // for it would leave the new write with one key.
        await previous
        previous = latest
        latest = write
      }
      // The timer lets the event loop turn, which a datastore in memory would not.
      if (count % KEYS_PER_WRITE === 0) await Promise.all([write, nextTurn()])
    }
    await Promise.all([previous, latest])
  }

  /** No further key is written. */
  abandon(): void {
    this.#isAbandoned = true
  }
}

function nextTurn(): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve))
}

import type { Coverage, Holdings } from '@softstate/core'
import { MAX_KEY_BYTES } from '../../dht/messages.js'
import { rawCid, type WatchedBlockstore } from '../blockstore/announcing-blockstore.js'
import type { Migration } from './migration.js'
import type { ProvidedKeys } from './provided-keys.js'

const WHOLE = Uint8Array.of(1)
const NOTHING = new Uint8Array(0)

/** A node holds the keys that it was told to provide, and the chosen blocks not cancelled. */
export class NodeHoldings implements Holdings {
  readonly #keys: ProvidedKeys
  readonly #migration: Migration
  readonly #blocks: WatchedBlockstore | undefined

  constructor(keys: ProvidedKeys, migration: Migration, blocks: WatchedBlockstore | undefined) {
    this.#keys = keys
    this.#migration = migration
    this.#blocks = blocks
  }

  async *cached({ signal }: { signal: AbortSignal }): AsyncGenerator<Uint8Array> {
    await this.#keys.open()
    try {
      await this.#migration.run(signal)
    } finally {
      // A migration that fails, on a full disk say, must not silence the keys that are already here.
      yield* this.#keys.list('provided', signal)
    }
  }

  async *origin({ signal }: { signal: AbortSignal }): AsyncGenerator<Uint8Array> {
    if (this.#blocks === undefined) return
    await this.#keys.open()
    for await (const hash of this.#blocks.offered(signal)) {
      if (hash.length <= MAX_KEY_BYTES && !(await this.#keys.isCancelled(hash))) yield hash
    }
    // A cancel has no job without its block, which may have gone while the node was stopped.
    for await (const hash of this.#keys.list('cancelled', signal)) {
      if (!(await this.#blocks.has(rawCid(hash)))) await this.#keys.clearCancel(hash)
    }
  }

  async coverage(hash: Uint8Array): Promise<Coverage> {
    return (await this.holds(hash)) ? WHOLE : NOTHING
  }

  async holds(hash: Uint8Array): Promise<boolean> {
    if (hash.length > MAX_KEY_BYTES) return false
    if (await this.#keys.isProvided(hash)) return true
    if (this.#blocks === undefined || (await this.#keys.isCancelled(hash))) return false
    return this.#blocks.offers(hash)
  }
}

import type { Holdings } from '@softstate/core'
import { MAX_KEY_BYTES } from '../../dht/messages.js'
import { rawCid, type WatchedBlockstore } from '../blockstore/announcing-blockstore.js'
import type { Migration } from './migration.js'
import type { ProvidedKeys } from './provided-keys.js'

const WHOLE = Uint8Array.of(1)
const NOTHING = new Uint8Array(0)

/** A node holds the keys that it was told to provide, and the chosen blocks not cancelled. */
export function nodeHoldings(
  keys: ProvidedKeys,
  migration: Migration,
  blocks: WatchedBlockstore | undefined,
): Holdings & { holds(hash: Uint8Array): Promise<boolean> } {
  async function holds(hash: Uint8Array): Promise<boolean> {
    if (hash.length > MAX_KEY_BYTES) return false
    if (await keys.isProvided(hash)) return true
    return blocks !== undefined && !(await keys.isCancelled(hash)) && blocks.offers(hash)
  }
  return {
    holds,
    coverage: async (hash) => ((await holds(hash)) ? WHOLE : NOTHING),
    async *cached({ signal }) {
      await keys.open()
      try {
        await migration.run(signal)
      } finally {
        // A migration that fails, on a full disk say, must not silence the keys that are already here.
        yield* keys.list('provided', signal)
      }
    },
    async *origin({ signal }) {
      if (blocks === undefined) return
      await keys.open()
      for await (const hash of blocks.offered(signal)) {
        if (hash.length <= MAX_KEY_BYTES && !(await keys.isCancelled(hash))) yield hash
      }
      // A cancel has no job without its block, which may have gone while the node was stopped.
      for await (const hash of keys.list('cancelled', signal)) {
        if (!(await blocks.has(rawCid(hash)))) await keys.clearCancel(hash)
      }
    },
  }
}

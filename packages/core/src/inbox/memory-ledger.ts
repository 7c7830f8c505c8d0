import type { MessageId } from '../dedup/config.js'
import type { Deduplicator } from '../dedup/deduplicator.js'
import { KeySet } from '../keys/key-set.js'
import type { Claim, Ledger, Verdict } from './seen-store.js'

/** The ledger of an Inbox without a store, and the part in memory of one with a datastore. */
export class MemoryLedger implements Ledger {
  readonly #seen: Deduplicator
  // Apart from `seen`, where a claim would evict a handled id and, in Bloom mode, stay for good.
  readonly #claimed = new KeySet<MessageId>()

  constructor(seen: Deduplicator) {
    this.#seen = seen
  }

  claim(ids: MessageId[], commit: Claim['commit'] = this.commit): Claim {
    return { verdicts: ids.map(this.#judge), commit, release: this.release }
  }

  readonly commit = (ids: MessageId[]): void => {
    for (const id of ids) this.recordSent(id)
    this.release(ids)
  }

  readonly release = (ids: MessageId[]): void => {
    for (const id of ids) this.#claimed.delete(id)
  }

  isClaimed(id: MessageId): boolean {
    return this.#claimed.has(id)
  }

  recordSent(id: MessageId): void {
    if (this.#seen.markSeen(id) || !this.#seen.isLocal(id)) return
    // A local mark would keep the id out of the store's next rewrite.
    this.#seen.unmarkSeen(id)
    this.#seen.markSeen(id)
  }

  reconfigure(): void {}

  close(): void {}

  readonly #judge = (id: MessageId): Verdict => {
    const seen = this.#seen
    if (!seen.isDuplicate(id)) return this.#claimed.add(id) ? 'claimed' : 'busy'
    if (seen.settings.expiry === 'last-seen') seen.markSeen(id)
    return seen.isExact() ? 'duplicate' : 'maybe-duplicate'
  }
}

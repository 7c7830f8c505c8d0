import type { MessageId } from '../dedup/config.js'
import type { Deduplicator } from '../dedup/deduplicator.js'

export { MAX_KEY_LENGTH as MAX_ID_LENGTH } from '../keys/shape.js'

export interface LedgerContext {
  /** The Inbox's own set. It starts empty, and its settings are the store's too. */
  seen: Deduplicator
  now(): number
}

/** Where an Inbox keeps its ids. See `softstate/datastore` and `softstate/redis`. */
export interface SeenStore {
  /** Resolves once the ledger answers for every stored id. */
  open(context: LedgerContext): Promise<Ledger>
}

/** An open store. The ids that it is given are valid, distinct within a call, and its own to keep. */
export interface Ledger {
  /** Reserves each id that is neither handled nor reserved, atomically for each id. */
  claim(ids: MessageId[]): Claim | Promise<Claim>
  /** Records an outgoing id as handled, and resolves once it is stored. */
  recordSent(id: MessageId): void | Promise<void>
  /** Called after `seen` has taken new settings. */
  reconfigure(): void | Promise<void>
  /** Called once, when no other call is in flight. */
  close(): void | Promise<void>
}

export type Verdict = 'claimed' | 'duplicate' | 'busy' | 'maybe-duplicate'

/** Each claimed id is later given to exactly one call of `commit` or `release`. */
export interface Claim {
  /** One for each id, in order. */
  verdicts: Verdict[]
  /** Resolves once the ids are stored as handled. If it rejects, they are no longer reserved. */
  commit(ids: MessageId[]): void | Promise<void>
  /** Lets the ids be claimed again. It never fails. */
  release(ids: MessageId[]): void | Promise<void>
}

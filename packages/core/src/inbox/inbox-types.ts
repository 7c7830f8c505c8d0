import type { DeduplicatorOptions, DeduplicatorStats } from '../dedup/deduplicator.js'
import type { SeenStore } from './seen-store.js'

/** Acknowledge `'handled'` and `'duplicate'`. The other two leave the sender to try again. */
export type InboxOutcome = 'handled' | 'duplicate' | 'busy' | 'maybe-duplicate'

export interface InboxOptions extends DeduplicatorOptions {
  /** Without one, ids are kept in memory only. */
  store?: SeenStore
}

export interface ReceiveBatchOptions {
  /** Handle nothing that follows a `'busy'` id: the new ids after it are `'busy'` too. */
  ordered?: boolean
}

/** The counts are of messages, since the Inbox was opened. */
export interface InboxStats extends DeduplicatorStats {
  handled: number
  /** Counts `'maybe-duplicate'` too. */
  duplicates: number
  busy: number
  /** Those whose call rejected because the handler or the store failed. */
  failed: number
  /** Calls that have not settled. */
  inFlight: number
}

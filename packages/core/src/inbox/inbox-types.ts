import type { DeduplicatorStats } from '../dedup/deduplicator.js'
import type { SeenStore } from './seen-store.js'
import type { InboxConfig, RememberedConfig } from './settings.js'

/** Acknowledge `'handled'` and `'duplicate'`. The other two leave the sender to try again. */
export type InboxOutcome = 'handled' | 'duplicate' | 'busy' | 'maybe-duplicate'

export interface InboxOptions<Transaction = unknown> extends InboxConfig {
  /** Without one, ids are kept in memory only. */
  store?: SeenStore<Transaction>
  /** For the settings that are neither given nor stored. */
  defaults?: RememberedConfig
  /** Wall-clock milliseconds. Default: `Date.now`. */
  now?: () => number
}

export interface HandlerContext<Transaction = unknown> {
  /** On a store that has transactions: what is written through it commits with the id. */
  readonly transaction: Transaction
  /** Fires if the store loses its hold on the id, so that another consumer may be handling it. */
  readonly signal: AbortSignal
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

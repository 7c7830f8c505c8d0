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
  /**
   * The deadline of a handler whose call has no `timeoutMs`, counted from the handler's start. It
   * applies only on a store that can undo the handler's transaction. Default: five minutes.
   * `Infinity` turns it off.
   */
  handlerTimeoutMs?: number
  /** Wall-clock milliseconds. Default: `Date.now`. */
  now?: () => number
}

export interface HandlerContext<Transaction = unknown> {
  /** On a store that has transactions: what is written through it commits with the id. */
  readonly transaction: Transaction
  /**
   * Fires with the call's own signal, at its deadline, or if the store loses its hold on the id. After
   * the last two, another handler may be running for the same message.
   */
  readonly signal: AbortSignal
}

export interface ReceiveOptions {
  /** How long to wait for a copy that is being handled, before answering `'busy'`. Default: 0. */
  waitMs?: number
  /**
   * Past it the call rejects with a `TimeoutError`, and frees the id although the handler may still
   * run. It counts from the call, and does not interrupt a commit. It replaces the Inbox's
   * `handlerTimeoutMs` and the limit on the wait of `once`, and `Infinity` leaves no limit at all.
   */
  timeoutMs?: number
  /** Ends any wait, and asks a running handler to stop. If that finishes anyway, it is `'handled'`. */
  signal?: AbortSignal
}

export interface OnceOptions extends ReceiveOptions {
  /** How long a repeat waits for the first, before `IdBusyError`. Default: 45 s, or all of `timeoutMs`. */
  waitMs?: number
  /** Stands for the request, such as a hash of its body. Up to 1,024 characters. */
  fingerprint?: string
}

/** The times of one call for a message or a batch that has settled. */
export interface CallReport {
  durationMs: number
  /** The handler's part of it, if one ran. The rest went to the store and to waiting. */
  handlerMs: number | undefined
}

export interface ReceiveBatchOptions extends ReceiveOptions {
  /** Handle nothing that follows a `'busy'` id: the new ids after it are `'busy'` too. */
  ordered?: boolean
}

type Count = 'totalTracked' | 'recentTracked' | 'capacityUsedPercent'

/** The Deduplicator's figures. A database's ids are not counted, so there three are undefined. */
export type SetStats = Omit<DeduplicatorStats, Count> & Record<Count, number | undefined>

/** The counts are of messages, since the Inbox was opened. */
export interface InboxStats extends SetStats {
  handled: number
  /** Counts `'maybe-duplicate'` too. */
  duplicates: number
  busy: number
  /** Those whose call rejected because the handler or the store failed, or it was given up. */
  failed: number
  /** Calls that have not settled. */
  inFlight: number
}

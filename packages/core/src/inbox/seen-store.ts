// The store port. Only plain data and functions cross it, and errors are told apart by name, so a
// store works with an Inbox from any copy of this package.
import type { MessageId } from '../dedup/config.js'
import type { DeduplicatorStats } from '../dedup/deduplicator.js'

/**
 * Where an Inbox keeps its ids. `Transaction` is what its handlers are given to write with.
 * `storeContract`, from `softstate/store-contract`, tests one.
 */
export interface SeenStore<Transaction = unknown> {
  /** For errors, such as an Outbox's refusal of it. */
  readonly name?: string
  /** Tells this Inbox's dead letters from another's. */
  readonly namespace?: string
  /** Its own defaults, which the user's `defaults` override. */
  readonly defaults?: Partial<StoreSettings>
  /** Resolves once the store answers for every stored id. */
  open(context: StoreContext): OpenStore<Transaction> | Promise<OpenStore<Transaction>>
}

/** The settings that decide when an id is forgotten. A store remembers them. */
export interface StoreSettings {
  /** Null for no cap. Only a store that holds its ids in memory needs to apply it. */
  maxTrackedMessages: number | null
  /** May be `Infinity`. */
  retentionMs: number
  expiry: 'first-seen' | 'last-seen'
}

/** `open` stores `given`. The settings in force are `{ ...defaults, ...stored, ...given }`. */
export interface StoreContext {
  /** Checked, and without the members that the user omitted. */
  given: Partial<StoreSettings>
  defaults: StoreSettings
  /** Wall-clock milliseconds. */
  now(): number
  /** The present limit for a store that holds its ids in memory. Ask only after `open`. */
  maxMemoryBytes(): number
}

/** The ids that a store is given are valid, distinct within a call, and its own to keep. */
export interface OpenStore<Transaction = unknown> {
  /** Those in force. A store that learns of another consumer's change replaces the object. */
  readonly settings: StoreSettings
  /**
   * Promises that `claim`, `commit` and `release` return no promise. The Inbox then lets no other
   * code run from a claim to its end, and refuses a handler that is not synchronous.
   */
  readonly isSynchronous?: boolean
  /** Promises that a result given to `commit` comes back in later claims' `results`. */
  readonly keepsResults?: boolean
  /** Promises the same of a result's `bytes`, as an HTTP route needs. */
  readonly keepsBytes?: boolean
  /** Promises that a claim which is made with `isGroup` has `handOn`. */
  readonly sharesTransactions?: boolean
  /**
   * Reserves each id that is neither handled nor reserved, atomically for each id, and renews the
   * handled ones under `'last-seen'`. For an id that another claim holds, it answers `'busy'` or
   * waits. If `ordered`, the ids after a busy one are not reserved, and the new ones are `'busy'`.
   * A claim that waits should reject when `signal` fires. If it comes later, it is released.
   */
  claim(ids: MessageId[], options: ClaimOptions): Claim<Transaction> | Promise<Claim<Transaction>>
  /**
   * For a store with transactions: a claim of no id, for a request without a key. Its one verdict is
   * `'claimed'`, or `'busy'` if no transaction can begin now.
   */
  begin?(
    signal: AbortSignal | undefined,
    handlerMs?: number,
  ): Claim<Transaction> | Promise<Claim<Transaction>>
  /**
   * For a synchronous store that another process can lock. `work` claims, handles and commits. The
   * store calls it once, when `claim` would not block, or rejects without calling it. `ids` are
   * those to be claimed, for which it may need no lock.
   */
  whenUnlocked?<Value>(
    work: () => Value,
    signal: AbortSignal | undefined,
    ids: MessageId[],
  ): Value | Promise<Value>
  /** Asked at a call's deadline: what may have held the call up, for its error. It never fails. */
  whyStalled?(isInHandler: boolean): string | undefined
  /**
   * As `claim`, inside a transaction that the caller began and will end. The claim's `commit` only
   * adds the ids to that transaction, and its `release` undoes all since the claim. With no id, it is
   * as from `begin`.
   */
  join?(transaction: CallerTransaction, ids: MessageId[], handlerMs?: number): Promise<JoinedClaim>
  /** Stores an id as handled, whether or not it is reserved. A result that it has stays. */
  record(id: MessageId): void | Promise<void>
  /** Whether the id is handled and live. Changes nothing. */
  has(id: MessageId): boolean | Promise<boolean>
  /** Lets a handled id be claimed again, and says whether it was live. A reservation stays. */
  forget?(id: MessageId): boolean | Promise<boolean>
  /** Stores the changes and puts them in force. */
  reconfigure(changes: Partial<StoreSettings>): void | Promise<void>
  /**
   * For a store that goes by `now`: the clock was set forward, so the ids stamped up to `untilMs` are
   * younger by `byMs` than they look. Called from within `now`, before it gives the new time.
   */
  postpone?(untilMs: number, byMs: number): void
  /** For a store that holds its ids in memory. */
  stats?(): DeduplicatorStats
  /** As in `stats()`, in constant time. */
  readonly evictedLive?: number
  /** Called once, when no call is in flight, unless one of `join`. It leaves the user's client open. */
  close(): void | Promise<void>
}

export interface ClaimOptions {
  ordered: boolean
  /** Fires when the call gives up. */
  signal?: AbortSignal
  /** The Inbox is asking again and does the waiting, so the store need not wait for a busy id. */
  wasBusy?: boolean
  /** Each id has a handler of its own, and they run in turn. */
  isGroup?: boolean
  /**
   * A handler with a transaction is given up within this time, which may be `Infinity`. A server that
   * hears nothing for longer may take the consumer for gone.
   */
  handlerMs?: number
}

/** A SQL transaction that the caller began. */
export interface CallerTransaction {
  query(text: string): PromiseLike<{ rows: unknown[] }>
}

export type Verdict = 'claimed' | 'duplicate' | 'busy' | 'maybe-duplicate'

/**
 * If any verdict is `'claimed'`, exactly one call of `commit` or `release` follows. Otherwise none
 * does, so the claim must hold nothing.
 */
export interface Claim<Transaction = unknown> {
  /** One for each id, in order. */
  readonly verdicts: Verdict[]
  /**
   * In the same order: what was kept with each duplicate. If a reservation was lost and another
   * handler's result was stored first, `commit` leaves that one, and puts it here.
   */
  readonly results?: (KeptResult | undefined)[]
  /** Handed to the handler. */
  readonly transaction?: Transaction
  /** Fires if the reservation is lost. Read only when the handler asks, so it may be a getter. */
  readonly signal?: AbortSignal
  /**
   * Called after each handler of a group. It ends that handler's use of the transaction, and gives
   * the next one's. It gives nothing if the claim is over, or if the handler may have left what
   * another must not meet, such as a role, a setting or a failed query. `release` then follows.
   */
  handOn?(): Transaction | undefined
  /**
   * Stores the claimed ids as handled, together with the transaction's writes and, for a claim of
   * one id, the result. It ends only once they are stored. If it fails, they are no longer reserved.
   */
  commit(result?: KeptResult): void | Promise<void>
  /**
   * Lets the claimed ids be claimed again, and undoes the transaction. It never fails or hangs. At a
   * deadline the handler is still running, so the transaction must refuse all further use.
   */
  release(): void | Promise<void>
  /** Called before `release`, with a handler's error. It gives the store's, if that says more. */
  failureBehind?(error: unknown): Error | undefined
  /** Whether a query failed and spoiled the handler's writes, though the handler went on. It never fails. */
  hasFailed?(): boolean | Promise<boolean>
}

export interface JoinedClaim extends Claim<undefined> {
  /** For a handler that is given up: frees the ids, and makes the transaction refuse all further use. */
  spoil?(): void
  /** Puts an error of the caller's own commit into the Inbox's terms. */
  commitFailure?(error: unknown): Error
}

/** What a handler returned. It lives as long as its id. Neither text has a NUL or a lone surrogate. */
export interface KeptResult {
  /** Up to 64 KiB. Empty if the handler returned nothing, and absent if that could not be kept. */
  json?: string
  /** Stands for the request, so that another one under the same id can be refused. */
  fingerprint?: string
  /** Up to 1 MiB, and never empty: the body of an HTTP response. */
  bytes?: Uint8Array
}

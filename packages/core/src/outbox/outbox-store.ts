// The Outbox's store port. What crosses it has been checked, and is the store's own to keep.
//
// Of a key's messages, one at a time has the turn, and keeps it until it is removed, even while it is
// delayed or dead. The turn then goes to the key's lowest `seq`. A message without a key always has it.

/** Where an Outbox keeps its messages, as from `postgresStore()` or `sqliteStore()`. */
export interface OutboxStore {
  openOutbox(): OpenOutboxStore | Promise<OpenOutboxStore>
}

/** Each call is atomic. Times are by the store's clock. */
export interface OpenOutboxStore {
  /**
   * Gives each message a `seq`, in order. One whose id is stored already, pending or dead, is left
   * out. The ids of a call are distinct. A synchronous store neither waits nor returns a promise when
   * it is given a transaction. It throws a `TypeError` for one that it cannot join.
   */
  add(messages: NewMessage[], transaction: object | undefined): void | Promise<void>
  /** All that a sender asks of the store. It has one such call in flight, and repeats none. */
  exchange(request: ExchangeRequest): ExchangeReply | Promise<ExchangeReply>
  /**
   * Gives the ids that were stored. One that a sender holds is gone at once for every other call, but
   * its key's turn moves on only when that sender lets go of it, or its lease ends.
   */
  remove(ids: string[]): string[] | Promise<string[]>
  /**
   * Makes a message due now. A dead one becomes pending, with no attempts. False if there is none.
   * A dead letter is left as it is.
   */
  retry(id: string): Retried | Promise<Retried>
  /** Whether the id is stored as a dead letter with this recipient. */
  hasDeadLetter(id: string, to: string | undefined): boolean | Promise<boolean>
  /** Makes the recipient's pending messages due now, and counts those that were not. */
  sendNow(to: string): number | Promise<number>
  /** By `seq`, from above `afterSeq`. It ends early with the message that reaches `MOST_READ_BYTES`. */
  list(page: Page): StoredMessage[] | Promise<StoredMessage[]>
  stats(): OutboxStats | Promise<OutboxStats>
}

export type Retried = boolean | 'dead-letter'

/**
 * A dead letter is added dead, and with this delay of 200 years, which no other message can have. So
 * it is known by a due time that is over half of that after its adding.
 */
export const DEAD_LETTER_DELAY_MS = 2 * 36_525 * 86_400_000

/** Of the bodies that one call reads. */
export const MOST_READ_BYTES = 16 * 2 ** 20

interface Content {
  /** `id`, `key` and `to` have 1 to 1,024 UTF-16 units, which may be NUL or lone surrogates. */
  id: string
  key: string | undefined
  to: string | undefined
  /** Text, or bytes. Neither that text nor `lastError` has a NUL or a lone surrogate. */
  body: string | Uint8Array
  attempts: number
  lastError: string | undefined
}

export interface NewMessage extends Content {
  delayMs: number
  isDead: boolean
}

export interface StoredMessage extends Content {
  /** Above 0, and above that of every message added before. It is never used again. */
  seq: number
}

/**
 * A sender has one lease, on all the messages that it holds. The store takes these steps in order:
 * 1. It ends the other senders' leases that have run out. This sender's stands until another ends it.
 * 2. It applies `done` and `failed`, but only to messages that this sender holds.
 * 3. It lets go of all that this sender holds but `keep`, so a reply that was lost strands nothing.
 * 4. It takes up to `limit` messages that have the turn, are due, and are neither dead nor held,
 *    longest due first. It ends early with the message that reaches `MOST_READ_BYTES`.
 * 5. It renews the lease. With nothing held and nothing to do, it should write nothing.
 */
export interface ExchangeRequest {
  /** A UUID. */
  sender: string
  leaseMs: number
  /** These are `seq`s. */
  done: number[]
  failed: Failure[]
  keep: number[]
  limit: number
}

export interface Failure {
  seq: number
  /** The new count. */
  attempts: number
  lastError: string
  /** Until it is due again. Undefined if it is dead. */
  delayMs: number | undefined
}

export interface ExchangeReply {
  taken: StoredMessage[]
  /** Those of `keep` that this sender did not hold. */
  lost: number[]
  /** Whether another call might take more at once. */
  hasMore: boolean
}

export interface Page {
  state: 'pending' | 'dead'
  afterSeq: number
  limit: number
}

export interface OutboxStats {
  /** All that are neither done nor dead: those being sent, delayed or held back too. */
  pending: number
  dead: number
  /** Since the oldest pending message was added, or 0. */
  oldestAgeMs: number
}

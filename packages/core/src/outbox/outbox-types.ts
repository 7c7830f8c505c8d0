import type { JsonForm } from '../common/json.js'
import type { Backoff } from '../common/retries.js'
import type { OutboxStore } from './outbox-store.js'

export interface OutboxOptions {
  /** Default: this process's memory, which a restart empties. */
  store?: OutboxStore
}

export interface OutgoingMessage<Body = unknown> {
  /** Default: a new UUID of version 7. */
  id?: string
  /** Messages of one key go one at a time, in order. */
  key?: string
  /** The recipient, for `send` and `sendNow`. */
  to?: string
  /** A `Uint8Array`, or what JSON can hold, of up to 1 MiB. */
  body: Body
  /** From now until its first try. It holds back its key meanwhile. */
  delayMs?: number
}

export interface AddOptions {
  /**
   * A handler's `transaction`, a client on which you began one, or an ORM's as `{ query }`. To commit
   * the message by itself, leave it out: only an Outbox in memory accepts `undefined`.
   */
  transaction?: { query(text: string): PromiseLike<unknown> }
}

export interface SynchronousAddOptions {
  /** A handler's `transaction` on SQLite, or the database while you have one open. */
  transaction: { prepare(sql: string): unknown }
}

export interface OutboxMessage<Body = unknown> {
  id: string
  key: string | undefined
  to: string | undefined
  body: Body extends Uint8Array ? Uint8Array : JsonForm<Body>
  /** The tries that have failed or gone unacknowledged. */
  attempts: number
  lastError: string | undefined
}

export interface SendContext {
  /** Fires at the send's deadline, or when this sender may have lost the message to another. */
  readonly signal: AbortSignal
}

export type Send<Body = unknown> = (message: OutboxMessage<Body>, context: SendContext) => unknown

export interface DeliverOptions<Body = unknown> {
  /** The most sends in flight. Default: 16. */
  concurrency?: number
  /** After so many tries a message is dead. Default: `Infinity`. */
  maxAttempts?: number
  backoff?: Partial<Backoff>
  /** A send's deadline, at which it has failed. Default: 60 seconds. */
  timeoutMs?: number
  /** With it, a message is done only on `acknowledge`, and is sent again after this long. */
  ackTimeoutMs?: number
  /**
   * Told of each failed send, and, without a message, of each failure of the store. Default: a
   * warning, once a minute.
   */
  onError?(error: unknown, message?: OutboxMessage<Body>): void
}

export interface Sender {
  /** Starts no more sends, and resolves when those in flight have ended. `send` must not await it. */
  stop(): Promise<void>
}

export interface ListOptions {
  state: 'pending' | 'dead'
  /** Default: 100. At most 10,000. */
  limit?: number
  /** The `next` of the page before. */
  after?: string
}

/** Oldest first. `next` is undefined when no page can follow. */
export type OutboxPage<Body = unknown> = OutboxMessage<Body>[] & { readonly next?: string }

export interface SendReport {
  /** `'failed'` will be tried again, and `'dead'` will not. */
  outcome: 'sent' | 'failed' | 'dead'
  durationMs: number
}

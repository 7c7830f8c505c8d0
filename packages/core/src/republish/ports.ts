import type { ContentHash, Cursor } from '../schedule/timing.js'

export type { ContentHash, Cursor }

/** A bitmap of the whole blocks held. With no bit set, the hash is not held. */
export type Coverage = Uint8Array

export type Hashes = Iterable<ContentHash> | AsyncIterable<ContentHash>

export interface Abortable {
  signal?: AbortSignal
}

/** What the node holds. The two lists together must name every held hash. */
export interface Holdings {
  /** Every hash in the cache, however long ago it was used. */
  cached?(options: { signal: AbortSignal }): Hashes
  /** Every hash served from a folder or bucket. Listed again at each rescan. */
  origin?(options: { signal: AbortSignal }): Hashes
  /** Throw when the answer is unknown: empty coverage ends the hash's republishing. */
  coverage(hash: ContentHash): Coverage | Promise<Coverage>
}

export interface ProviderRecord {
  readonly hash: ContentHash
  readonly coverage: Coverage
}

/** Where records go. A receiver is any string that names a peer. */
export interface Network {
  /** Up to `count` receivers, closest first. None means that the node has no peers. */
  receivers(
    hash: ContentHash,
    count: number,
    options: { signal: AbortSignal },
  ): Promise<readonly string[]>
  /** The same answer when it needs no lookup, otherwise undefined. */
  knownReceivers?(hash: ContentHash, count: number): readonly string[] | undefined
  /**
   * False when the node knows that it has no peer left. The status then says so at once, and not
   * only when the next send fails. It is asked often, so it must be cheap.
   */
  hasPeers?(): boolean
  /**
   * Says for each record whether the receiver confirmed it. Reject when the receiver itself is at
   * fault: it is then rested, and the next closest takes its place. A receiver gets one call at a
   * time.
   */
  send(
    receiver: string,
    records: readonly ProviderRecord[],
    options: { signal: AbortSignal },
  ): Promise<readonly boolean[]>
  /**
   * Does what a stranger would: looks the hash up afresh, and asks each of the `count` closest
   * servers who provides it. Says for each that answered whether it names this node.
   */
  audit?(
    hash: ContentHash,
    count: number,
    options: { signal: AbortSignal },
  ): Promise<readonly boolean[]>
}

export interface ProgressUpdate {
  cursor: Cursor
  accepted: readonly ContentHash[]
  /** Under jitter: when each of `accepted` is next due. It replaces the time saved before. */
  dueAtMs?: readonly number[]
  /** Hashes to drop from the accepted ones. None is also in `accepted`. */
  forgotten: readonly ContentHash[]
}

export interface SavedDueTime {
  hash: ContentHash
  dueAtMs: number
}

/** Lets a restart resume. What it holds is true of one network and one set of addresses only. */
export interface ProgressStore {
  /** Called first. Undefined when nothing is saved. */
  cursor(): Promise<Cursor | undefined>
  /** For a sweep: the hashes that were saved without a due time. */
  accepted(): Hashes
  /** For jitter, which uses no store that lacks this: the hashes that were saved with one. */
  dueTimes?(): Iterable<SavedDueTime> | AsyncIterable<SavedDueTime>
  /** Called one at a time. If the write is not atomic, the cursor must go last. */
  save(update: ProgressUpdate): Promise<void>
}

export interface Clock {
  /** Wall-clock milliseconds. It may step either way. */
  now(): number
  /** Calls back once after `delayMs`, never in the same turn. Returns a function that cancels. */
  setTimer(callback: () => void, delayMs: number): () => void
}

import type { ContentHash, ProviderRecord } from '../ports.js'

/** For the bounded maps of hashes under way. The millions at rest are in the scheduler. */
export function keyOf(hash: ContentHash): string {
  return Reflect.apply(String.fromCharCode, undefined, hash)
}

/** One attempt to announce one hash to all of its receivers. */
export class Flight {
  readonly hash: ContentHash
  readonly key: string
  /** Added or asked for, so it goes ahead of the hashes that merely came due. */
  readonly isUrgent: boolean
  /** No later than the due time that it serves. The saved cursor may not pass this. */
  readonly dueAtMs: number
  startedAtMs = Infinity
  /** Set once the coverage is read. */
  record: ProviderRecord | undefined
  /** The hash gained a block while its coverage was being read. */
  isReadStale = false
  readonly tried: string[] = []
  /** Receivers that have yet to answer. */
  pending = 0
  accepted = 0
  /** Receivers that failed or were resting. Each earns a replacement. */
  unreachable = 0
  isAwaitingLookup = false
  /** Accepted for the first time, or after a failure, so the saved progress must hear of it. */
  isNews = false
  /** When as many receivers had accepted as were still pending. */
  mostlyDoneAtMs = Infinity
  /** Landed, evicted or cut short. Whatever still refers to it does nothing. */
  isOver = false

  constructor(hash: ContentHash, key: string, isUrgent: boolean, dueAtMs: number) {
    this.hash = hash
    this.key = key
    this.isUrgent = isUrgent
    this.dueAtMs = dueAtMs
  }
}

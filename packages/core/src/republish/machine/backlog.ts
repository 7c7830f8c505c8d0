import type { DrainOptions } from '../../schedule/scheduler.js'
import type { ContentHash } from '../ports.js'
import { type Context, SLICE } from './context.js'
import { TokenBucket } from './token-bucket.js'

const LONGEST_HOLD_MS = 5_000

/** The pace at which due hashes take off, and how many that are not yet due go with them. */
export class Backlog {
  /** Since when some hash has been due without a break. */
  behindSinceMs = Infinity
  readonly #context: Context
  readonly #bucket: TokenBucket
  /** Waiting for this many tokens keeps a paced backlog from dribbling out in tiny batches. */
  readonly #step: number
  #unpaced = 0
  #holds = 0
  #heldUntilMs = -Infinity
  #lookedAheadAtMs = -Infinity

  constructor(context: Context) {
    const { catchUpPerSecond } = context.timing
    const burst = Math.ceil(catchUpPerSecond)
    this.#context = context
    this.#bucket = new TokenBucket(catchUpPerSecond, burst, context.nowMs)
    this.#step = Math.min(context.settings.batchSize, Math.ceil(burst / 2))
  }

  /** Lets one more hash through outside the pace, because a caller asked for it. */
  exemptOne(): void {
    this.#unpaced++
  }

  /**
   * Releases nothing until `letGo`, for a few seconds at most. A list comes in any order, and
   * sending its hashes as they come would walk the keyspace several times.
   */
  hold(): void {
    if (this.#holds++ === 0) this.#heldUntilMs = this.#context.nowMs + LONGEST_HOLD_MS
  }

  letGo(): void {
    if (--this.#holds === 0) this.#heldUntilMs = -Infinity
  }

  /** When the hash that is due first may go. */
  readyAtMs(dueAtMs: number): number {
    const { nowMs } = this.#context
    if (dueAtMs <= nowMs) {
      this.behindSinceMs = Math.min(this.behindSinceMs, nowMs)
    } else {
      this.behindSinceMs = Infinity
      this.#unpaced = 0
    }
    const waitMs = this.#unpaced > 0 ? 0 : this.#bucket.waitMs(this.#step, nowMs)
    return Math.max(dueAtMs, nowMs + waitMs, this.#heldUntilMs)
  }

  nextDrain(room: number): DrainOptions {
    const { nowMs, timing } = this.#context
    const limit = Math.min(room, SLICE, this.#unpaced + this.#bucket.available(nowMs))
    if (nowMs - this.#lookedAheadAtMs < timing.lookaheadRestMs) return { limit }
    this.#lookedAheadAtMs = nowMs
    return { limit, lookaheadMs: timing.lookaheadMs, admit: admitWhileBatchesFit(this.#context) }
  }

  released(count: number): void {
    const unpaced = Math.min(this.#unpaced, count)
    this.#unpaced -= unpaced
    this.#bucket.spend(count - unpaced, this.#context.nowMs)
  }
}

/** Takes hashes early until a receiver would get too many records. */
function admitWhileBatchesFit({ timing, settings }: Context): DrainOptions['admit'] {
  const records = new Map<string, number>()
  const uncounted: ContentHash[] = []
  let mostRecords = 0
  let unrouted = 0
  return (hash, isDue) => {
    // Due hashes are counted only once it matters: a drain deep in a backlog never gets that far.
    uncounted.push(hash)
    if (isDue) return true
    for (const waiting of uncounted.splice(0)) {
      const receivers = settings.knownReceivers(waiting, timing.replicas)
      // It could go to anyone, so it counts against everyone.
      if (!receivers) unrouted++
      for (const receiver of receivers ?? []) {
        const total = (records.get(receiver) ?? 0) + 1
        records.set(receiver, total)
        mostRecords = Math.max(mostRecords, total)
      }
    }
    return mostRecords + unrouted <= timing.lookaheadRecords
  }
}

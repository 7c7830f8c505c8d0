import type { ContentHash } from '../ports.js'
import { type Context, SLICE } from './context.js'
import { admitWhileBatchesFit } from './lookahead.js'
import { TokenBucket } from './token-bucket.js'

const LONGEST_HOLD_MS = 5_000

/** Releases due hashes from the scheduler, at the catch-up rate at most. */
export class Backlog {
  /** Since when some hash has been due without a break. */
  behindSinceMs = Infinity
  readonly #context: Context
  readonly #bucket: TokenBucket
  /** Waiting for this many tokens keeps a paced backlog from dribbling out in tiny batches. */
  readonly #step: number
  #unpaced = 0
  #holds = 0
  #heldUntilMs: number | undefined
  #lookedAheadAtMs = -Infinity

  constructor(context: Context) {
    const { catchUpPerSecond } = context.timing
    const burst = Math.ceil(catchUpPerSecond)
    this.#context = context
    this.#bucket = new TokenBucket(catchUpPerSecond, burst, context.timers.now())
    this.#step = Math.min(context.settings.batchSize, Math.ceil(burst / 2))
  }

  /** Lets one more hash through outside the pace, because a caller is waiting for it. */
  exemptOne(): void {
    this.#unpaced++
  }

  /**
   * Releases nothing while `seed` runs, for a few seconds at most. Hashes arrive in any order, and
   * sending them as they come would walk the keyspace several times.
   */
  async holdDuring(seed: () => Promise<void>): Promise<void> {
    this.#heldUntilMs ??= this.#context.timers.now() + LONGEST_HOLD_MS
    this.#holds++
    try {
      await seed()
    } finally {
      if (--this.#holds === 0) this.#heldUntilMs = undefined
    }
  }

  /** The earliest time at which `release` can return something. */
  readyAtMs(): number {
    const { scheduler, timers } = this.#context
    const nowMs = timers.now()
    const dueAtMs = scheduler.nextDueAt() ?? Infinity
    if (dueAtMs <= nowMs) {
      this.behindSinceMs = Math.min(this.behindSinceMs, nowMs)
    } else {
      this.behindSinceMs = Infinity
      this.#unpaced = 0
    }
    const pacedAtMs = this.#unpaced > 0 ? nowMs : nowMs + this.#bucket.waitMs(this.#step, nowMs)
    return Math.max(dueAtMs, pacedAtMs, this.#heldUntilMs ?? nowMs)
  }

  /** Each hash already has its next due time, so nothing that happens later can leave it without. */
  release(room: number): ContentHash[] {
    const { scheduler, timers, timing } = this.#context
    const nowMs = timers.now()
    const mayLookAhead = nowMs - this.#lookedAheadAtMs >= timing.lookaheadRestMs
    const hashes = scheduler.drainCycle({
      limit: Math.min(room, SLICE, this.#unpaced + this.#bucket.available(nowMs)),
      ...(mayLookAhead && {
        lookaheadMs: timing.lookaheadMs,
        admit: admitWhileBatchesFit(this.#context),
      }),
    })
    if (mayLookAhead) this.#lookedAheadAtMs = nowMs
    for (const hash of hashes) scheduler.scheduleSteady(hash)
    const unpaced = Math.min(this.#unpaced, hashes.length)
    this.#unpaced -= unpaced
    this.#bucket.spend(hashes.length - unpaced, nowMs)
    return hashes
  }
}

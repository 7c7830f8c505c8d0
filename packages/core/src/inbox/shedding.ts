import type { Call } from './call.js'

// Times here are shares of a call's `timeoutMs`, so that calls with different limits compare.
/** A call that waited less than this was not held up by a queue, and always gets to try. */
const PROMPT_WAIT = 0.1
const MARGIN = 0.03
const DEVIATIONS = 3
/** The weight of the latest handler in the averages. */
const WEIGHT = 1 / 8
/** A handler that was given up would have run for longer. This many times as long is the guess. */
const UNFINISHED_FACTOR = 2

/**
 * Tells which calls have too little time left for their handlers. Under overload every call reaches
 * the head of the store's queue just before its deadline, so if all were started, none would finish.
 */
export class Shedding {
  #mean: number | undefined
  #deviation = 0

  /** @throws A `TimeoutError` if a handler that started now would probably be given up. */
  requireTimeLeft({ timeoutMs = Infinity, elapsedMs = 0 }: Call): void {
    const needed = (this.#mean ?? 0) + DEVIATIONS * this.#deviation + MARGIN
    if (elapsedMs / timeoutMs <= Math.max(PROMPT_WAIT, 1 - needed)) return
    throw new DOMException(
      `The store is overloaded: the message waited ${Math.round(elapsedMs)} of its ${timeoutMs} ms, which leaves too little for its handler`,
      'TimeoutError',
    )
  }

  /** Call it when the call ends. */
  learnFrom({ timeoutMs = Infinity, handlerMs, isPastDeadline }: Call): void {
    if (timeoutMs === Infinity || handlerMs === undefined) return
    let share = handlerMs / timeoutMs
    if (isPastDeadline) {
      // A handler that had nearly all of its time has hung, and says nothing of the others.
      if (share > 1 - PROMPT_WAIT) return
      share *= UNFINISHED_FACTOR
    }
    this.#mean ??= share
    this.#deviation += WEIGHT * (Math.abs(share - this.#mean) - this.#deviation)
    this.#mean += WEIGHT * (share - this.#mean)
  }
}

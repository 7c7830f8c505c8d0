import type { Clock } from '../ports.js'

export const systemClock: Clock = {
  now: () => Date.now(),
  setTimer(callback, delayMs) {
    const timer = setTimeout(callback, delayMs)
    return () => clearTimeout(timer)
  },
}

/** Time that never runs backward, and timers that all end when `signal` aborts. */
export class Timers {
  readonly #clock: Clock
  readonly #signal: AbortSignal
  // One set, since a listener for each timer would trip Node's leak warning.
  readonly #onAbort = new Set<() => void>()
  #lastWallMs = -Infinity
  #steppedBackMs = 0

  constructor(clock: Clock, signal: AbortSignal) {
    this.#clock = clock
    this.#signal = signal
    signal.addEventListener('abort', () => {
      for (const end of this.#onAbort) end()
      this.#onAbort.clear()
    })
  }

  /** The wall clock plus every step that it took back, so that such a step delays no hash. */
  now(): number {
    const wallMs = this.#clock.now()
    if (wallMs < this.#lastWallMs) this.#steppedBackMs += this.#lastWallMs - wallMs
    this.#lastWallMs = wallMs
    return wallMs + this.#steppedBackMs
  }

  /** Reads the clock first, to notice a step that has only just happened. */
  toWallMs(atMs: number): number {
    this.now()
    return atMs - this.#steppedBackMs
  }

  /** Returns a function that cancels. `onAbort` runs in place of `callback` after an abort. */
  after(delayMs: number, callback: () => void, onAbort?: () => void): () => void {
    if (this.#signal.aborted) {
      onAbort?.()
      return () => {}
    }
    const end = (): void => {
      cancel()
      onAbort?.()
    }
    const cancel = this.#clock.setTimer(() => {
      this.#onAbort.delete(end)
      callback()
    }, delayMs)
    this.#onAbort.add(end)
    return () => {
      this.#onAbort.delete(end)
      cancel()
    }
  }

  /** Lets the event loop turn. Rejects on abort, which unwinds the walk that was waiting. */
  nextTurn(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.after(0, resolve, () => reject(this.#signal.reason))
    })
  }

  /** Rejects at the deadline or on abort, whether or not `work` heeds its signal. */
  within<T>(
    timeoutMs: number,
    what: string,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#signal.throwIfAborted()
      const controller = new AbortController()
      const giveUp = (reason: unknown): void => {
        reject(reason)
        controller.abort(reason)
      }
      const cancel = this.after(
        timeoutMs,
        () => giveUp(timeoutError(what, timeoutMs)),
        () => giveUp(this.#signal.reason),
      )
      const run = async (): Promise<T> => work(controller.signal)
      run().finally(cancel).then(resolve, reject)
    })
  }
}

export function timeoutError(what: string, timeoutMs: number): Error {
  return new DOMException(`${what} took over ${timeoutMs} ms`, 'TimeoutError')
}

/** One timer that rings at the earliest time asked for. */
export class Alarm {
  readonly #timers: Timers
  readonly #onRing: () => void
  #atMs = Infinity
  #cancel: (() => void) | undefined

  constructor(timers: Timers, onRing: () => void) {
    this.#timers = timers
    this.#onRing = onRing
  }

  ringSoon(): void {
    this.#arm(-Infinity, 0)
  }

  ringBy(atMs: number): void {
    this.#arm(atMs, Math.max(0, Math.ceil(atMs - this.#timers.now())))
  }

  #arm(atMs: number, delayMs: number): void {
    if (atMs >= this.#atMs) return
    this.#cancel?.()
    this.#atMs = delayMs === 0 ? -Infinity : atMs
    this.#cancel = this.#timers.after(delayMs, () => {
      this.#atMs = Infinity
      this.#onRing()
    })
  }
}

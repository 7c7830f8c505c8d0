import { LONGEST_TIMER_MS } from '@softstate/core/internal'

/** Delays that double from `firstMs` up to `longestMs`. */
export class Backoff {
  /** Calls of `next` since the last reset. */
  failures = 0
  readonly #firstMs: number
  readonly #longestMs: number

  constructor(firstMs: number, longestMs: number) {
    this.#firstMs = firstMs
    this.#longestMs = longestMs
  }

  next(): number {
    return Math.min(this.#firstMs * 2 ** this.failures++, this.#longestMs)
  }

  reset(): void {
    this.failures = 0
  }
}

/** A wait, for one waiter at a time, that `wake` or the abort cuts short. */
export class Pause {
  #end: (() => void) | undefined

  /** Never rejects. A wait for `Infinity` sets no timer. */
  wait(delayMs: number, { signal, unref }: Pick<LoopOptions, 'signal' | 'unref'>): Promise<void> {
    if (signal.aborted) return Promise.resolve()
    return new Promise((resolve) => {
      const end = (): void => {
        clearTimeout(timer)
        signal.removeEventListener('abort', end)
        resolve()
      }
      // Node 24 prints a warning for a time that has just passed.
      const timerMs = Math.min(Math.max(delayMs, 0), LONGEST_TIMER_MS)
      const timer = delayMs === Infinity ? undefined : setTimeout(end, timerMs)
      if (unref) timer?.unref()
      signal.addEventListener('abort', end)
      this.#end = end
    })
  }

  readonly wake = (): void => this.#end?.()
}

export interface LoopOptions {
  signal: AbortSignal
  /** The wait before the first pass. Default: 0. */
  firstDelayMs?: number
  /** The waits after passes that throw; one that returns resets it. Without it, a throw ends the loop. */
  retry?: Backoff
  /** Hears of each throw that is retried. `failures` is 1 at the start of an outage. */
  onFailure?(error: unknown, failures: number): void
  /** Lets the process exit while the loop waits. */
  unref?: boolean
}

/**
 * Repeats `pass` until the abort, never twice at once, and never within the call that made or woke
 * the loop. A pass returns the milliseconds until the next: `Infinity` to wait for `wake` alone.
 */
export class Loop {
  /** Resolves after the abort, once no pass runs. Rejects with a throw that is not retried. */
  readonly done: Promise<void>
  readonly #pause = new Pause()
  #isWoken = false

  constructor(options: LoopOptions, pass: () => number | Promise<number>) {
    this.done = this.#run(options, pass)
  }

  /** Starts a pass now, or after the one that runs. */
  readonly wake = (): void => {
    this.#isWoken = true
    this.#pause.wake()
  }

  async #run(options: LoopOptions, pass: () => number | Promise<number>): Promise<void> {
    const { signal, retry, onFailure, firstDelayMs = 0 } = options
    for (let delayMs = firstDelayMs; ; ) {
      await this.#pause.wait(this.#isWoken ? 0 : delayMs, options)
      if (signal.aborted) return
      this.#isWoken = false
      try {
        delayMs = await pass()
        retry?.reset()
      } catch (error) {
        if (signal.aborted) return
        if (retry === undefined) throw error
        delayMs = retry.next()
        onFailure?.(error, retry.failures)
      }
    }
  }
}

import { once, setMaxListeners } from 'node:events'
import { Cleanups } from './cleanups.js'

/** What a running share or follower has in common, for its caller. */
export interface Running {
  /** Settles once all has stopped. It rejects with the failure, if one ended the run. */
  readonly closed: Promise<void>
  /** Stops, and returns `closed`. */
  stop(): Promise<void>
}

/** Ends at a stop or at the first failure: it aborts, waits for its work, and then cleans up. */
export class Lifetime implements Running {
  readonly closed: Promise<void>
  readonly #ending = new AbortController()
  readonly #cleanups = new Cleanups()
  readonly #work = new Set<Promise<unknown>>()
  readonly #failures: unknown[] = []

  /** @param signal Stops it. */
  constructor(signal?: AbortSignal) {
    signal?.throwIfAborted()
    setMaxListeners(0, this.signal)
    signal?.addEventListener('abort', () => this.#ending.abort(signal.reason), {
      signal: this.signal,
    })
    this.closed = this.#close()
    // Whether a failure ends the process is the caller's choice.
    this.closed.catch(() => {})
  }

  get signal(): AbortSignal {
    return this.#ending.signal
  }

  defer(step: () => unknown): void {
    this.#cleanups.defer(step)
  }

  /** A failure of `work` ends the lifetime. It rejects only once all is cleaned up. */
  async run<Result>(work: () => Promise<Result>): Promise<Result> {
    try {
      this.signal.throwIfAborted()
      const working = work()
      this.#work.add(working)
      const result = await working.finally(() => this.#work.delete(working))
      this.signal.throwIfAborted()
      return result
    } catch (error) {
      if (!this.signal.aborted) this.fail(error)
      await this.closed
      throw this.signal.reason
    }
  }

  /** As `run`, for work that nobody awaits. */
  spawn(work: () => Promise<unknown>): void {
    this.run(work).catch(() => {})
  }

  readonly fail = (error: unknown): void => {
    this.#failures.push(error)
    this.#ending.abort()
  }

  readonly stop = (): Promise<void> => {
    this.#ending.abort()
    return this.closed
  }

  async #close(): Promise<void> {
    await once(this.signal, 'abort')
    await Promise.allSettled(this.#work)
    await this.#cleanups.run().catch(this.fail)
    if (this.#failures.length > 0) throw this.#failures[0]
  }
}

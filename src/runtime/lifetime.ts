import { once, setMaxListeners } from 'node:events'
import { Cleanups } from './cleanups.js'

/** The last event of a run that could not go on. */
export interface FailedEvent {
  type: 'failed'
  error: unknown
}

export interface CallOptions<Event> {
  /** An error that it throws ends the run. */
  onEvent?(event: Event): void
  /** Stops it, also while it starts. What is fetched or stored stays, for the next call. */
  signal?: AbortSignal
}

export interface RunOptions<Event> extends CallOptions<Event> {
  /** With `false`, it only opens what can be refused, and waits for `start()`. Default: `true`. */
  start?: boolean
}

export interface Running {
  /** The folder that holds its identity and what it remembers. */
  readonly stateDir: string
  /** Settles once all has stopped. It rejects with the failure, if one ended the run. */
  readonly closed: Promise<void>
  /** Needed only after `start: false`. It rejects if the run ends first. */
  start(): Promise<void>
  /** Stops, and returns `closed`. */
  stop(): Promise<void>
}

/** Ends at a stop or at the first failure: it aborts, waits for its work, and then cleans up. */
export class Lifetime<Event = never> {
  readonly closed: Promise<void>
  readonly #onEvent: ((event: Event | FailedEvent) => void) | undefined
  readonly #ending = new AbortController()
  readonly #cleanups = new Cleanups()
  readonly #work = new Set<Promise<unknown>>()
  readonly #failures: unknown[] = []

  constructor({ signal, onEvent }: CallOptions<Event | FailedEvent>) {
    signal?.throwIfAborted()
    this.#onEvent = onEvent
    setMaxListeners(0, this.signal)
    const passOn = (): void => this.#ending.abort(signal?.reason)
    signal?.addEventListener('abort', passOn)
    this.defer(() => signal?.removeEventListener('abort', passOn))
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

  readonly emit = (event: Event | FailedEvent): void => {
    try {
      this.#onEvent?.(event)
    } catch (error) {
      this.fail(error)
    }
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
    if (this.#failures.length === 0) return
    this.emit({ type: 'failed', error: this.#failures[0] })
    throw this.#failures[0]
  }
}

import { timeoutError, withDeadline } from '../../common/deadline.js'
import { SLICE } from '../machine/context.js'
import type { Clock } from '../ports.js'

type List<Item> = Iterable<Item> | AsyncIterable<Item>

/** Generous, since a list may filter out a great many entries between two that it yields. */
export const STALL_TIMEOUT_MS = 10 * 60_000

/** Time that never runs backward, and waits that all end at `stop`. */
export class Timers {
  readonly #clock: Clock
  readonly #stopping = new AbortController()
  // A signal for each wait, since many listeners on one would trip Node's leak warning. They are
  // dear to make, so they are used again.
  readonly #waits = new Set<Pick<AbortController, 'abort'>>()
  readonly #spareWaits: AbortController[] = []
  #lastWallMs = -Infinity
  #steppedBackMs = 0

  constructor(clock: Clock) {
    this.#clock = clock
  }

  get signal(): AbortSignal {
    return this.#stopping.signal
  }

  stop(): void {
    this.#stopping.abort()
    for (const wait of this.#waits) wait.abort(this.signal.reason)
  }

  /** The wall clock plus every step that it took back, so that such a step delays no hash. */
  now(): number {
    const wallMs = this.#clock.now()
    if (wallMs < this.#lastWallMs) this.#steppedBackMs += this.#lastWallMs - wallMs
    this.#lastWallMs = wallMs
    return wallMs + this.#steppedBackMs
  }

  /** How far `now` is ahead of the wall clock. */
  get aheadMs(): number {
    this.now()
    return this.#steppedBackMs
  }

  /** Rejects at the deadline or at `stop`, whether or not `work` heeds its signal. */
  async within<Result>(
    timeoutMs: number,
    what: string,
    work: (signal: AbortSignal) => Result | Promise<Result>,
  ): Promise<Result> {
    this.signal.throwIfAborted()
    const wait = this.#spareWaits.pop() ?? new AbortController()
    this.#waits.add(wait)
    try {
      return await withDeadline(
        { timeoutMs, what, signal: wait.signal, setTimer: this.#setTimer },
        work,
      )
    } finally {
      this.#waits.delete(wait)
      this.#spareWaits.push(wait)
    }
  }

  /** Whether `work` ends, well or badly, before the deadline and before `stop`. */
  endsWithin(timeoutMs: number, work: Promise<unknown>): Promise<boolean> {
    const ended = Promise.allSettled([work]).then(() => true)
    return this.within(timeoutMs, 'A wait', () => ended).catch(() => false)
  }

  /** Visits a list of any length, letting the event loop turn on the way. Throws once stopped. */
  async walk<Item>(items: List<Item>, visit: (item: Item) => void): Promise<void> {
    let visited = 0
    for await (const item of items) {
      this.signal.throwIfAborted()
      visit(item)
      if (++visited % SLICE === 0) await this.#nextTurn()
    }
  }

  /** As `walk`, for a port's list: it also throws when that stops yielding. */
  async walkUnlessStalled<Item>(items: List<Item>, visit: (item: Item) => void): Promise<void> {
    let state = 'waiting' as 'waiting' | 'moved' | 'abandoned'
    const stalled = timeoutError('The next hash of a list', STALL_TIMEOUT_MS)
    const walking = this.walk(items, (item) => {
      if (state === 'abandoned') throw stalled
      state = 'moved'
      visit(item)
    })
    while (!(await this.endsWithin(STALL_TIMEOUT_MS, walking))) {
      this.signal.throwIfAborted()
      state = state === 'moved' ? 'waiting' : 'abandoned'
      if (state === 'abandoned') throw stalled
    }
    await walking
  }

  /** Resolves early at `stop`. */
  #nextTurn(): Promise<void> {
    this.signal.throwIfAborted()
    return new Promise((resolve) => {
      const end = (): void => {
        cancel()
        this.#waits.delete(wait)
        resolve()
      }
      const cancel = this.#setTimer(end, 0)
      const wait = { abort: end }
      this.#waits.add(wait)
    })
  }

  readonly #setTimer: Clock['setTimer'] = (callback, delayMs) =>
    this.#clock.setTimer(callback, delayMs)
}

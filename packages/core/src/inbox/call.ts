import { watchSignal } from '../common/abort-signals.js'
import { timeoutError } from '../common/deadline.js'
import {
  LONGEST_TIMER_MS,
  refuseUnknown,
  requireDelay,
  requireNumber,
  requireObject,
} from '../common/options.js'
import type { ReceiveOptions } from './inbox-types.js'
import type { OpenStore } from './seen-store.js'

/** A pause is this share of the wait so far, so asking again adds little to it, and costs little. */
const PAUSE_SHARE = 1 / 4
const SHORTEST_PAUSE_MS = 2
const LONGEST_PAUSE_MS = 250

/** In the place of `timeoutMs`: a deadline for the wait, and one for the handler. */
export interface SplitLimits {
  /** From the call until its handler starts. */
  startWithinMs: number
  /** From the handler's start, on any store. */
  handlerMs: number | undefined
  /** Without `handlerMs`, for a handler that can be undone. It replaces the Inbox's own. */
  undoableHandlerMs: number
}

/** The time and the limits of one call. Whatever the call waits for, it waits through this. */
export class Call {
  /** `Infinity` turns every deadline off, and undefined leaves the Inbox's own. */
  readonly timeoutMs: number | undefined
  /** As `signal`, but undefined if the call has neither a deadline nor a signal to end a wait. */
  readonly waitSignal: AbortSignal | undefined
  handlerMs: number | undefined
  isPastDeadline = false
  readonly #store: Pick<OpenStore, 'whyStalled'>
  readonly #waitMs: number = 0
  /** Undefined when no limit or observer needs it: reading the clock shows in a store in memory. */
  readonly #startMs: number | undefined
  readonly #unwatch: (() => void) | undefined
  readonly #split: SplitLimits | undefined
  #stop: AbortController | undefined
  #timer: ReturnType<typeof setTimeout> | undefined
  #endWait: ((reason: unknown) => void) | undefined
  #abandonHandler: ((reason: unknown) => void) | undefined

  constructor(
    store: Pick<OpenStore, 'whyStalled'>,
    options: ReceiveOptions | undefined,
    isObserved: boolean,
    split?: SplitLimits,
  ) {
    this.#store = store
    if (options !== undefined || isObserved) this.#startMs = performance.now()
    if (options === undefined) return
    const { waitMs = 0, timeoutMs, signal } = checked(options)
    this.#waitMs = waitMs
    this.timeoutMs = timeoutMs
    if (signal) this.#unwatch = watchSignal(signal, () => this.#abort(signal.reason))
    this.#split = split
    if (split) this.#setDeadline('The wait for the store', split.startWithinMs)
    else this.#setDeadline('The message', timeoutMs ?? Infinity)
    if (signal || this.#timer !== undefined) this.waitSignal = this.signal
  }

  /** Fires with the caller's signal, or at a deadline. */
  get signal(): AbortSignal {
    this.#stop ??= new AbortController()
    return this.#stop.signal
  }

  /** Undefined if the call is not timed. */
  get elapsedMs(): number | undefined {
    return this.#startMs === undefined ? undefined : performance.now() - this.#startMs
  }

  /** Whether the call should go on waiting for a busy id. */
  get mayWait(): boolean {
    return this.#waitLeftMs > 0
  }

  /** The longest that a handler which can be undone may run. */
  undoableHandlerMs(defaultMs: number): number {
    const split = this.#split
    return split ? (split.handlerMs ?? split.undoableHandlerMs) : (this.timeoutMs ?? defaultMs)
  }

  throwIfStopped(): void {
    this.#stop?.signal.throwIfAborted()
  }

  /** For work that held the thread, so that no timer could fire. */
  throwIfOverdue(): void {
    const { timeoutMs = Infinity } = this
    if ((this.elapsedMs ?? 0) > timeoutMs) throw timeoutError('The message', timeoutMs)
  }

  /** Settles as `pending` does, or rejects as soon as the call is stopped. */
  until<Value>(pending: PromiseLike<Value>): PromiseLike<Value> {
    if (!this.waitSignal) return pending
    return new Promise((resolve, reject) => {
      this.#endWait = reject
      pending.then(resolve, reject)
      this.throwIfStopped()
    })
  }

  /** Waits for `event`, but no longer than `mostMs` or than the call may wait. */
  async wait(mostMs: number, event?: Promise<void>): Promise<void> {
    const delayMs = Math.ceil(Math.min(mostMs, this.#waitLeftMs, LONGEST_TIMER_MS))
    let timer: ReturnType<typeof setTimeout> | undefined
    const over = new Promise<void>((resolve) => {
      timer = setTimeout(resolve, Math.max(0, delayMs))
      event?.then(resolve)
    })
    try {
      await this.until(over)
    } finally {
      clearTimeout(timer)
    }
  }

  /** Waits before asking the store again. At random, or overlapping batches could go on meeting. */
  pause(): Promise<void> {
    const pauseMs = SHORTEST_PAUSE_MS + (this.elapsedMs ?? 0) * PAUSE_SHARE
    return this.wait(Math.min(pauseMs, LONGEST_PAUSE_MS) * (1 - Math.random() / 2))
  }

  /**
   * Runs the handler, and gives it up at the call's deadline or, without one, after `defaultMs` if
   * it can be undone. The caller's signal only asks it to stop: one that finishes all the same has
   * had its effect.
   */
  runHandler(handler: () => unknown, canUndo: boolean, defaultMs: number): unknown {
    this.throwIfStopped()
    if (this.#split) {
      clearTimeout(this.#timer)
      this.#timer = undefined
    }
    const startMs = this.elapsedMs
    const stopClock = (): void => {
      if (startMs !== undefined) this.handlerMs = (this.elapsedMs ?? 0) - startMs
    }
    let value: unknown
    try {
      value = handler()
    } finally {
      if (!isThenable(value)) stopClock()
    }
    if (!isThenable(value)) return value
    if (this.#split) {
      const limitMs = canUndo ? this.undoableHandlerMs(defaultMs) : this.#split.handlerMs
      this.#setDeadline('The handler, limited by timeoutMs,', limitMs ?? Infinity)
    } else if (this.timeoutMs === undefined && canUndo) {
      this.#setDeadline('The handler, limited by handlerTimeoutMs,', defaultMs)
    }
    let ended = Promise.resolve(value)
    if (this.#timer !== undefined) {
      const running = ended
      ended = new Promise((resolve, reject) => {
        this.#abandonHandler = reject
        running.then(resolve, reject)
      })
    }
    return startMs === undefined ? ended : ended.finally(stopClock)
  }

  end(): void {
    if (this.#timer !== undefined) clearTimeout(this.#timer)
    this.#unwatch?.()
  }

  get #waitLeftMs(): number {
    return this.#waitMs === 0 ? 0 : this.#waitMs - (this.elapsedMs ?? 0)
  }

  #setDeadline(what: string, afterMs: number): void {
    if (afterMs === Infinity) return
    this.#timer = setTimeout(() => {
      const isInHandler = this.#abandonHandler !== undefined
      const error = timeoutError(what, afterMs, this.#store.whyStalled?.(isInHandler))
      this.isPastDeadline = true
      this.#abandonHandler?.(error)
      this.#abort(error)
    }, afterMs)
  }

  #abort(reason: unknown): void {
    this.#endWait?.(reason)
    this.#stop ??= new AbortController()
    this.#stop.abort(reason)
  }
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function'
}

export type Eventually<Value> = Value | PromiseLike<Value>

/** Calls `next` once `step` has ended: at once, unless that is a promise. */
export function after<Step, Value>(
  step: Eventually<Step>,
  next: (step: Step) => Eventually<Value>,
  onRejected?: (error: unknown) => never,
): Eventually<Value> {
  return isThenable(step) ? (step as PromiseLike<Step>).then(next, onRejected) : next(step)
}

/** `Infinity` stands for no deadline. */
export function requireTimeout(name: string, value: unknown): void {
  if (value !== undefined && value !== Infinity) requireDelay(name, value)
}

function checked(options: ReceiveOptions): ReceiveOptions {
  requireObject('options', options)
  const { waitMs = 0, timeoutMs, signal, ...unknown } = options
  refuseUnknown(unknown)
  requireNumber('waitMs', waitMs, 'at least 0', (ms) => ms >= 0)
  requireTimeout('timeoutMs', timeoutMs)
  if (signal !== undefined && typeof signal?.throwIfAborted !== 'function') {
    throw new TypeError('signal must be an AbortSignal')
  }
  signal?.throwIfAborted()
  return options
}

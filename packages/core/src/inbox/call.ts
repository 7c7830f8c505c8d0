import { timeoutError } from '../common/deadline.js'
import { refuseUnknown, requireDelay, requireNumber, requireObject } from '../common/options.js'
import type { MessageId } from '../dedup/config.js'
import type { ReceiveOptions } from './inbox-types.js'
import type { Claim, OpenStore } from './seen-store.js'

/** A pause is this share of the wait so far, so asking again adds little to it, and costs little. */
const PAUSE_SHARE = 1 / 4
const SHORTEST_PAUSE_MS = 2
const LONGEST_PAUSE_MS = 250

/** The limits and the times of one call. A call with no options and no observer needs none. */
export class Call {
  readonly startMs = performance.now()
  handlerMs: number | undefined
  /** The release of a claim that came after the call had given up. */
  lateRelease: Promise<unknown> | undefined
  readonly #waitMs: number
  readonly #timeoutMs: number
  readonly #stop: AbortController | undefined
  readonly #timer: ReturnType<typeof setTimeout> | undefined
  readonly #unwatch: (() => void) | undefined
  #onStop: ((reason: unknown) => void) | undefined
  #onDeadline: ((reason: unknown) => void) | undefined

  constructor(options: ReceiveOptions = {}) {
    requireObject('options', options)
    const { waitMs = 0, timeoutMs = Infinity, signal, ...unknown } = options
    refuseUnknown(unknown)
    requireNumber('waitMs', waitMs, 'at least 0', (ms) => ms >= 0)
    if (timeoutMs !== Infinity) requireDelay('timeoutMs', timeoutMs)
    if (signal !== undefined && typeof signal?.throwIfAborted !== 'function') {
      throw new TypeError('signal must be an AbortSignal')
    }
    signal?.throwIfAborted()
    this.#waitMs = waitMs
    this.#timeoutMs = timeoutMs
    if (signal || timeoutMs !== Infinity) this.#stop = new AbortController()
    if (signal) this.#unwatch = watch(signal, () => this.#abort(signal.reason))
    if (timeoutMs === Infinity) return
    this.#timer = setTimeout(() => {
      const error = this.#timeoutError()
      this.#onDeadline?.(error)
      this.#abort(error)
    }, timeoutMs)
  }

  /** Fires with the caller's signal, or at the deadline. */
  get signal(): AbortSignal | undefined {
    return this.#stop?.signal
  }

  /** Rejects when the signal fires, whether or not the store heeds it. */
  claim<Transaction>(
    store: OpenStore<Transaction>,
    ids: MessageId[],
    ordered: boolean,
  ): Claim<Transaction> | Promise<Claim<Transaction>> {
    const { signal } = this
    signal?.throwIfAborted()
    const pending = store.claim(ids, { ordered, signal })
    if (signal === undefined || 'verdicts' in pending) return pending
    return new Promise((resolve, reject) => {
      this.#onStop = (reason) => {
        this.lateRelease = pending.then(releaseIfHeld, () => {})
        reject(reason)
      }
      const arrive = (claim: Claim<Transaction>): void => {
        this.#onStop = undefined
        resolve(claim)
      }
      pending.then(arrive, reject)
    })
  }

  shouldWait({ verdicts }: Claim): boolean {
    return this.#waitMs > 0 && verdicts.includes('busy') && this.#elapsedMs < this.#waitMs
  }

  /** Holds nothing meanwhile, so that batches which overlap cannot wait for each other. */
  async pause(claim: Claim): Promise<true> {
    await releaseIfHeld(claim)
    this.signal?.throwIfAborted()
    const elapsedMs = this.#elapsedMs
    const pauseMs = Math.min(SHORTEST_PAUSE_MS + elapsedMs * PAUSE_SHARE, LONGEST_PAUSE_MS)
    // At random, or two such batches could go on meeting.
    const delayMs = Math.min(pauseMs * (1 - Math.random() / 2), this.#waitMs - elapsedMs)
    return new Promise((resolve, reject) => {
      const timer = setTimeout(resolve, Math.max(0, Math.ceil(delayMs)), true)
      this.#onStop = (reason) => {
        clearTimeout(timer)
        reject(reason)
      }
    })
  }

  /**
   * Runs the handler, and gives it up at the deadline. The caller's signal only asks it to stop: one
   * that finishes all the same has had its effect, which must not be repeated.
   */
  run(handler: () => unknown): unknown {
    this.signal?.throwIfAborted()
    const startMs = performance.now()
    const stopClock = (): void => {
      this.handlerMs ??= performance.now() - startMs
    }
    let value: unknown
    try {
      value = handler()
    } finally {
      if (!isThenable(value)) stopClock()
    }
    if (!isThenable(value)) return value
    return new Promise((resolve, reject) => {
      this.#onDeadline = reject
      Promise.resolve(value).then(resolve, reject)
    }).finally(stopClock)
  }

  /** For work that held the thread, so that no timer could fire. */
  throwIfOverdue(): void {
    if (this.#elapsedMs > this.#timeoutMs) throw this.#timeoutError()
  }

  end(): void {
    clearTimeout(this.#timer)
    this.#unwatch?.()
  }

  get #elapsedMs(): number {
    return performance.now() - this.startMs
  }

  #timeoutError(): Error {
    return timeoutError('The message', this.#timeoutMs)
  }

  #abort(reason: unknown): void {
    this.#onStop?.(reason)
    this.#onStop = undefined
    this.#stop?.abort(reason)
  }
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function'
}

function releaseIfHeld(claim: Claim): void | Promise<void> {
  if (claim.verdicts.includes('claimed')) return claim.release()
}

const watchers = new WeakMap<AbortSignal, Set<() => void>>()

/** One listener for all calls: they tend to share a signal, and Node warns past ten listeners. */
function watch(signal: AbortSignal, onAbort: () => void): () => void {
  const callbacks = watchers.get(signal) ?? new Set()
  if (callbacks.size === 0) {
    watchers.set(signal, callbacks)
    signal.addEventListener('abort', tellWatchers)
  }
  callbacks.add(onAbort)
  return () => {
    callbacks.delete(onAbort)
    if (callbacks.size === 0) signal.removeEventListener('abort', tellWatchers)
  }
}

function tellWatchers(this: AbortSignal): void {
  for (const onAbort of watchers.get(this) ?? []) onAbort()
}

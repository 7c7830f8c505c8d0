import { watchSignal } from '../../common/abort-signals.js'

/** A call past this many gives up at once. */
const MOST_WAITERS = 100_000
/** SQLite tells nobody when a lock is free. A try costs microseconds, and a long pause loses turns. */
const LONGEST_PAUSE_MS = 8
/** How long waiters may run, one after another, before the event loop gets a turn. */
const SLICE_MS = 10

export interface Waiter<Value> {
  /** Tries for the lock, without blocking. It never throws. */
  isReady(): boolean
  /** Called once: straight after `isReady` said so, or when `patienceMs` have passed. */
  run(): Value
  patienceMs: number
  signal?: AbortSignal
}

interface Place {
  isReady(): boolean
  run(): void
  giveUpAtMs: number
}

/** The calls on one connection that wait for another connection's lock, in the order that they came. */
export class LockQueue {
  readonly #places = new Set<Place>()
  #isPolling = false

  get isEmpty(): boolean {
    return this.#places.size === 0
  }

  async wait<Value>({ isReady, run, patienceMs, signal }: Waiter<Value>): Promise<Value> {
    signal?.throwIfAborted()
    if (this.#places.size >= MOST_WAITERS) return run()
    return new Promise((resolve, reject) => {
      const unwatch =
        signal &&
        watchSignal(signal, () => {
          unwatch?.()
          this.#places.delete(place)
          reject(signal.reason)
        })
      const place: Place = {
        isReady,
        giveUpAtMs: performance.now() + patienceMs,
        run() {
          unwatch?.()
          try {
            resolve(run())
          } catch (error) {
            reject(error)
          }
        },
      }
      this.#places.add(place)
      if (!this.#isPolling) void this.#poll()
    })
  }

  async #poll(): Promise<void> {
    this.#isPolling = true
    for (let isLocked = true; !this.isEmpty; isLocked = this.#runSlice()) {
      // At random, so that processes do not fall into step.
      const pauseMs = Math.random() * LONGEST_PAUSE_MS
      await new Promise((resolve) =>
        isLocked ? setTimeout(resolve, pauseMs) : setImmediate(resolve),
      )
    }
    this.#isPolling = false
  }

  /** Returns whether it met the lock, and has left no waiter that is due. */
  #runSlice(): boolean {
    const startMs = performance.now()
    let isLocked = false
    for (const place of this.#places) {
      isLocked ||= !place.isReady()
      if (isLocked && place.giveUpAtMs > startMs) continue
      this.#places.delete(place)
      place.run()
      if (performance.now() - startMs > SLICE_MS) return false
    }
    return isLocked
  }
}

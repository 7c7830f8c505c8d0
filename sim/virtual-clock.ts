import { setImmediate as promisesSettled } from 'node:timers/promises'
import FlatQueue from 'flatqueue'
import type { Clock } from '../packages/core/src/index.js'

export const SECOND = 1_000
export const MINUTE = 60 * SECOND
export const HOUR = 60 * MINUTE

interface Timer {
  callback: (() => void) | undefined
}

/** Time that moves only when told to, and then jumps from one timer to the next. */
export class VirtualClock implements Clock {
  /** True time since the start. A step of the wall clock leaves it alone. */
  elapsedMs = 0
  pendingTimers = 0
  /** Runs after each timer, once the promises that it set off have settled. */
  afterTurn: (() => void) | undefined
  #sleptMs = 0
  #wallOffsetMs = Date.UTC(2030, 0, 1)
  readonly #timers = new FlatQueue<Timer>()

  now(): number {
    return this.elapsedMs + this.#wallOffsetMs
  }

  step(byMs: number): void {
    this.#wallOffsetMs += byMs
  }

  /** The machine is suspended: time passes, but not for timers. */
  sleep(durationMs: number): void {
    this.elapsedMs += durationMs
    this.#sleptMs += durationMs
  }

  setTimer(callback: () => void, delayMs: number): () => void {
    const timer: Timer = { callback }
    this.pendingTimers++
    this.#timers.push(timer, this.elapsedMs - this.#sleptMs + delayMs)
    return () => {
      if (timer.callback) this.pendingTimers--
      timer.callback = undefined
    }
  }

  wait(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.setTimer(resolve, delayMs))
  }

  /** Runs for `durationMs`, or until `isDone`. Returns whether `isDone` ended it. */
  async run(durationMs: number, isDone: () => boolean = () => false): Promise<boolean> {
    const endMs = this.elapsedMs + durationMs
    await promisesSettled()
    while (!isDone()) {
      const atMs = (this.#timers.peekValue() ?? Infinity) + this.#sleptMs
      if (atMs > endMs) {
        this.elapsedMs = endMs
        return false
      }
      const timer = this.#timers.pop() as Timer
      const { callback } = timer
      if (!callback) continue
      timer.callback = undefined
      this.pendingTimers--
      this.elapsedMs = Math.max(this.elapsedMs, atMs)
      callback()
      await promisesSettled()
      this.afterTurn?.()
    }
    return true
  }
}

import { LONGEST_TIMER_MS } from '@softstate/core/internal'
import { type Changes, withChange } from './changes.js'

/** A burst of writes makes one version, not one each. */
const QUIET_MS = 100
const LONGEST_WAIT_MS = 1_000
/**
 * Linux drops events without a word once 16,384 are unread. Well before that many, the whole
 * folder is scanned instead, which also bounds this queue.
 */
const MOST_EVENTS = 10_000

/** Gathers changed paths, and hands them over once the folder is quiet or a rescan is due. */
export class ChangeQueue {
  readonly #rescanIntervalMs: number
  #changes: Changes | undefined
  #events = 0
  #firstAtMs = 0
  #lastAtMs = 0
  #rescanAtMs: number
  #wake = (): void => {}

  constructor(rescanIntervalMs: number) {
    this.#rescanIntervalMs = rescanIntervalMs
    this.#rescanAtMs = performance.now() + rescanIntervalMs
  }

  /** An undefined `path` is an event that is only counted. */
  add(path: string | undefined): void {
    const changed = ++this.#events > MOST_EVENTS ? '' : path
    if (changed === undefined) return
    this.#lastAtMs = performance.now()
    if (!this.#changes) {
      this.#firstAtMs = this.#lastAtMs
      this.#wake()
    }
    this.#changes = withChange(this.#changes, changed)
  }

  rescanWithin(delayMs: number): void {
    this.#rescanAtMs = Math.min(this.#rescanAtMs, performance.now() + delayMs)
  }

  /** Waits at least `restMs`. Resolves with undefined on abort. */
  async take(restMs: number, signal: AbortSignal): Promise<Changes | undefined> {
    const restedAtMs = performance.now() + restMs
    while (!signal.aborted) {
      const quietAtMs = Math.min(this.#lastAtMs + QUIET_MS, this.#firstAtMs + LONGEST_WAIT_MS)
      const dueAtMs = Math.min(this.#changes ? quietAtMs : Infinity, this.#rescanAtMs)
      const nowMs = performance.now()
      const waitMs = Math.max(dueAtMs, restedAtMs) - nowMs
      if (waitMs > 0) {
        await this.#pause(waitMs, signal)
        continue
      }
      const changes = nowMs >= this.#rescanAtMs ? 'all' : this.#changes
      if (changes === 'all') this.#rescanAtMs = nowMs + this.#rescanIntervalMs
      this.#changes = undefined
      this.#events = 0
      return changes
    }
    return undefined
  }

  #pause(delayMs: number, signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        clearTimeout(timer)
        signal.removeEventListener('abort', wake)
        resolve()
      }
      // A longer delay would overflow the timer, which then fires at once.
      const timer = setTimeout(wake, Math.min(delayMs, LONGEST_TIMER_MS))
      signal.addEventListener('abort', wake)
      this.#wake = wake
    })
  }
}

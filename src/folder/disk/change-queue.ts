import { LONGEST_TIMER_MS } from '@softstate/core/internal'
import { type Changes, pathsOf, withChange } from './changes.js'

/** A burst of writes makes one version, not one each. */
const QUIET_MS = 100
const LONGEST_WAIT_MS = 1_000
/**
 * Linux drops events without a word once 16,384 are unread. Well before that many, the whole
 * folder is scanned instead, which also bounds this queue.
 */
const MOST_EVENTS = 10_000

export interface Work {
  changes: Changes
  /** The periodic look at everything, which also reads provisional files again. */
  isRescan: boolean
}

/** Gathers changed paths, and hands them over once the folder is quiet or a rescan is due. */
export class ChangeQueue {
  readonly #rescanIntervalMs: number
  #changes: Changes | undefined
  #events = 0
  #firstAtMs = 0
  #lastAtMs = 0
  #rescanAtMs: number
  #retry: { atMs: number; paths: Set<string> } | undefined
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

  /** Hands `paths` over again, with any that wait already. `delayMs` is asked only if none do. */
  retry(paths: Iterable<string>, delayMs: () => number): void {
    for (const path of paths) {
      this.#retry ??= { atMs: performance.now() + delayMs(), paths: new Set() }
      this.#retry.paths.add(path)
    }
  }

  /** Waits at least `restMs`. Resolves with undefined on abort. */
  async take(restMs: number, signal: AbortSignal): Promise<Work | undefined> {
    const restedAtMs = performance.now() + restMs
    while (!signal.aborted) {
      const quietAtMs = Math.min(this.#lastAtMs + QUIET_MS, this.#firstAtMs + LONGEST_WAIT_MS)
      const retryAtMs = this.#retry?.atMs ?? Infinity
      const dueAtMs = Math.min(this.#changes ? quietAtMs : Infinity, retryAtMs, this.#rescanAtMs)
      const nowMs = performance.now()
      const waitMs = Math.max(dueAtMs, restedAtMs) - nowMs
      if (waitMs > 0) {
        await this.#pause(waitMs, signal)
        continue
      }
      if (nowMs >= retryAtMs) {
        for (const path of this.#retry?.paths ?? []) this.#changes = withChange(this.#changes, path)
        this.#retry = undefined
      }
      const isRescan = nowMs >= this.#rescanAtMs
      if (isRescan) this.#rescanAtMs = nowMs + this.#rescanIntervalMs
      const changes = isRescan ? 'all' : (this.#changes as Changes)
      this.#changes = undefined
      this.#events = 0
      return { changes, isRescan }
    }
    return undefined
  }

  /** Adds to `work` what has changed since it was taken, without waiting. */
  join(work: Work): Work {
    let { changes } = work
    for (const path of pathsOf(this.#changes ?? new Map())) changes = withChange(changes, path)
    this.#changes = undefined
    this.#events = 0
    return { ...work, changes }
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

import { LONGEST_TIMER_MS } from '@softstate/core/internal'
import { type Changes, covers, pathsOf, withChange } from './changes.js'

/** A folder that never rests is published after this many settling times. */
const SETTLES_PER_INTERVAL = 15
const SHORTEST_INTERVAL_MS = 1_000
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

/**
 * Gathers changed paths, and hands them over once the folder has been quiet for `settleMs` or a
 * rescan is due. So a burst of writes makes one version, and not one of each state on the way.
 */
export class ChangeQueue {
  readonly settleMs: number
  readonly #rescanIntervalMs: number
  readonly #longestWaitMs: number
  #changes: Changes | undefined
  #events = 0
  #quietAtMs = 0
  /** When `#changes` are handed over, quiet or not. */
  #overdueAtMs = 0
  /** What was last handed over, until the next `take`. */
  #taken: { changes: Changes; overdueAtMs: number } | undefined
  #rescanAtMs: number
  #retry: { atMs: number; paths: Set<string> } | undefined
  #wake = (): void => {}

  constructor(rescanIntervalMs: number, settleMs: number) {
    this.settleMs = settleMs
    this.#rescanIntervalMs = rescanIntervalMs
    this.#longestWaitMs = Math.max(settleMs * SETTLES_PER_INTERVAL, SHORTEST_INTERVAL_MS)
    this.#rescanAtMs = performance.now() + rescanIntervalMs
  }

  /** Something was written just now. An undefined `path` is an event that is only counted. */
  add(path: string | undefined): void {
    if (path !== undefined) this.wasWrittenAt(Date.now())
    this.#note(path)
  }

  /** `path` differs from the served version. It goes on doing so while its change waits. */
  suspect(path: string): void {
    if (covers(this.#changes, path) || covers(this.#taken?.changes, path)) this.#note(path)
    else this.add(path)
  }

  /** A time in the future is from another machine's clock, and tells nothing. */
  wasWrittenAt(wallMs: number): void {
    const agoMs = Date.now() - wallMs
    if (agoMs < 0) return
    this.#quietAtMs = Math.max(this.#quietAtMs, performance.now() - agoMs + this.settleMs)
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
    this.#taken = undefined
    const restedAtMs = performance.now() + restMs
    const dueAtMs = (): number =>
      this.#changes
        ? Math.min(this.#quietAtMs, this.#overdueAtMs)
        : Math.min(this.#retry?.atMs ?? Infinity, this.#rescanAtMs)
    await this.#waitUntil(() => Math.max(dueAtMs(), restedAtMs), signal)
    if (signal.aborted) return undefined

    const nowMs = performance.now()
    if (this.#retry && nowMs >= this.#retry.atMs) {
      for (const path of this.#retry.paths) this.#note(path)
      this.#retry = undefined
    }
    const isRescan = nowMs >= this.#rescanAtMs
    if (isRescan) {
      this.#rescanAtMs = nowMs + this.#rescanIntervalMs
      this.#note('')
    }
    const changes = this.#changes as Changes
    this.#taken = { changes, overdueAtMs: this.#overdueAtMs }
    this.#changes = undefined
    this.#events = 0
    return { changes, isRescan }
  }

  /**
   * A scan that did not begin and end in quiet may hold half of a change. After such a scan, this
   * waits for quiet and returns true, unless the work was overdue.
   */
  async settleAgain(signal: AbortSignal, scannedFromMs: number): Promise<boolean> {
    const { overdueAtMs = 0 } = this.#taken ?? {}
    if (this.#quietAtMs <= scannedFromMs || scannedFromMs >= overdueAtMs) return false
    await this.#waitUntil(() => Math.min(this.#quietAtMs, overdueAtMs), signal)
    signal.throwIfAborted()
    return true
  }

  /** Adds to `work` what has changed since it was taken, without waiting. */
  join(work: Work): Work {
    let { changes } = work
    for (const path of pathsOf(this.#changes ?? new Map())) changes = withChange(changes, path)
    if (this.#taken) this.#taken.changes = changes
    this.#changes = undefined
    this.#events = 0
    return { ...work, changes }
  }

  #note(path: string | undefined): void {
    const changed = ++this.#events > MOST_EVENTS ? '' : path
    if (changed === undefined) return
    if (!this.#changes) {
      this.#overdueAtMs = performance.now() + this.#longestWaitMs
      this.#wake()
    }
    this.#changes = withChange(this.#changes, changed)
  }

  async #waitUntil(atMs: () => number, signal: AbortSignal): Promise<void> {
    while (!signal.aborted && atMs() > performance.now()) {
      await this.#pause(atMs() - performance.now(), signal)
    }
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

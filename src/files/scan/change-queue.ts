import { Backoff, Pause } from '../../runtime/loop.js'

/** A folder that never rests is published after this many settling times. */
const SETTLES_PER_INTERVAL = 15
const SHORTEST_INTERVAL_MS = 1_000
/**
 * Linux drops events without a word once 16,384 are unread. Well before that many, the whole
 * folder is scanned instead, which also bounds this queue.
 */
const MOST_EVENTS = 10_000
const FIRST_RETRY_MS = 200
const LONGEST_RETRY_MS = 60_000

/** What to look at again: all of something, or only the named parts of a directory. */
export type Changes = 'all' | Map<string, Changes>

export interface Work {
  changes: Changes
  /** The periodic look at everything, which also reads provisional files again. */
  isRescan: boolean
  /** Only a look for what no watcher is told of: a write through a hard link, or by another machine. */
  isPoll?: boolean
}

/** Writes to one path, with no pause as long as the settling time. */
interface Run {
  sinceMs: number
  lastMs: number
  isRestless: boolean
}

/**
 * Gathers changed paths, and hands them over once the folder has been quiet for `settleMs` or a
 * poll or a rescan is due. So a burst of writes makes one version, and not one of each state on the way.
 */
export class ChangeQueue {
  readonly #settleMs: number
  readonly #rescanIntervalMs: number
  readonly #longestWaitMs: number
  readonly #isListedBusy: (path: string) => boolean
  readonly #pause = new Pause()
  readonly #retries = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS)
  #changes: Changes | undefined
  #events = 0
  #quietAtMs = 0
  /** Busy files wait for their own quiet, and keep no other change waiting. */
  #busyQuietAtMs = 0
  /** The other changed paths, oldest first. Each stays until the scan that covers it is over. */
  readonly #waiting = new Set<string>()
  readonly #runs = new Map<string, Run>()
  #firstChangeAtMs = 0
  /** When `#changes` are handed over, quiet or not. */
  #overdueAtMs = 0
  /** What was last handed over, until the next `take`. */
  #taken: (Work & { overdueAtMs: number }) | undefined
  #rescanAtMs: number
  #pollAtMs = Infinity
  #retry: { atMs: number; paths: string[] } | undefined

  /** @param isListedBusy Whether the served version lists the path as a file that does not rest. */
  constructor(rescanIntervalMs: number, settleMs: number, isListedBusy: (path: string) => boolean) {
    this.#isListedBusy = isListedBusy
    this.#settleMs = settleMs
    this.#rescanIntervalMs = rescanIntervalMs
    this.#longestWaitMs = Math.max(settleMs * SETTLES_PER_INTERVAL, SHORTEST_INTERVAL_MS)
    this.#rescanAtMs = performance.now() + rescanIntervalMs
  }

  /** Something was written just now. An undefined `path` is an event that is only counted. */
  add(path: string | undefined): void {
    if (path !== undefined) {
      this.#extendRun(path)
      if (this.isBusy(path)) this.#busyQuietAtMs = performance.now() + this.#settleMs
      else this.wasWrittenAt(Date.now())
    }
    this.#note(path)
  }

  /** Whether writes to `path` keep no other change waiting. */
  isBusy(path: string): boolean {
    return this.#runOf(path)?.isRestless || this.#isListedBusy(path)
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
    this.#quietAtMs = Math.max(this.#quietAtMs, performance.now() - agoMs + this.#settleMs)
  }

  /** These are all the paths that could not be read. They are handed over again, ever more slowly. */
  retry(paths: string[]): void {
    if (paths.length === 0) this.#retries.reset()
    else
      this.#retry = { paths, atMs: this.#retry?.atMs ?? performance.now() + this.#retries.next() }
  }

  pollIn(delayMs: number): void {
    this.#pollAtMs = performance.now() + delayMs
  }

  /** Waits at least `restMs`. Resolves with undefined on abort. */
  async take(restMs: number, signal: AbortSignal): Promise<Work | undefined> {
    this.#taken = undefined
    for (const path of this.#waiting) if (!covers(this.#changes, path)) this.#waiting.delete(path)
    const restedAtMs = performance.now() + restMs
    const quietAtMs = (): number =>
      Math.max(this.#quietAtMs, this.#waiting.size === 0 ? this.#busyQuietAtMs : 0)
    const dueAtMs = (): number =>
      this.#changes
        ? Math.min(quietAtMs(), this.#overdueAtMs)
        : Math.min(this.#retry?.atMs ?? Infinity, this.#rescanAtMs, this.#pollAtMs)
    await this.#waitUntil(() => Math.max(dueAtMs(), restedAtMs), signal)
    if (signal.aborted) return undefined

    const nowMs = performance.now()
    if (this.#retry && nowMs >= this.#retry.atMs) {
      for (const path of this.#retry.paths) this.#note(path)
      this.#retry = undefined
    }
    const isRescan = nowMs >= this.#rescanAtMs
    if (isRescan) this.#rescanAtMs = nowMs + this.#rescanIntervalMs
    const isPoll = !isRescan && !this.#changes
    if (isRescan || nowMs >= this.#pollAtMs) this.#gather('')
    const work = { changes: new Map(), isRescan, overdueAtMs: this.#overdueAtMs }
    this.join(work)
    this.#taken = { ...work, isPoll }
    return this.#taken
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
  join(work: Work): void {
    if (this.#changes) work.changes = merged(work.changes, this.#changes)
    work.isPoll = false
    this.#changes = undefined
    this.#events = 0
    for (const path of this.#runs.keys()) if (!this.#runOf(path)) this.#runs.delete(path)
  }

  #runOf(path: string): Run | undefined {
    const run = this.#runs.get(path)
    return run && performance.now() - run.lastMs < this.#settleMs ? run : undefined
  }

  /**
   * A large file that is copied after a deletion belongs to the same change, which must wait for it.
   * One that was being written before all that waits, as a log or a database is, does not.
   */
  #extendRun(path: string): void {
    const nowMs = performance.now()
    const run = this.#runOf(path) ?? { sinceMs: nowMs, lastMs: nowMs, isRestless: false }
    if (this.#runs.size < MOST_EVENTS) this.#runs.set(path, run)
    run.lastMs = nowMs
    if (run.sinceMs === nowMs || nowMs - run.sinceMs < this.#settleMs) return
    const [oldest = path] = this.#waiting
    run.isRestless ||= oldest === path
    if (run.isRestless) this.#waiting.delete(path)
  }

  #note(path: string | undefined): void {
    const changed = ++this.#events > MOST_EVENTS ? '' : path
    if (changed === undefined) return
    this.#gather(changed)
    if (this.isBusy(changed)) return
    if (this.#waiting.size === 0) {
      // The time that busy files have waited must not cut this change in half.
      const fromMs = Math.min(performance.now(), this.#firstChangeAtMs + this.#longestWaitMs)
      this.#overdueAtMs = fromMs + this.#longestWaitMs
      this.#pause.wake()
    }
    this.#waiting.add(changed)
  }

  #gather(changed: string): void {
    if (!this.#changes) {
      this.#firstChangeAtMs = performance.now()
      this.#overdueAtMs = this.#firstChangeAtMs + this.#longestWaitMs
      this.#pause.wake()
    }
    this.#changes = withChange(this.#changes, changed)
  }

  async #waitUntil(atMs: () => number, signal: AbortSignal): Promise<void> {
    while (!signal.aborted && atMs() > performance.now()) {
      await this.#pause.wait(atMs() - performance.now(), { signal })
    }
  }
}

/** Adds `path` (`''` is the folder itself), and returns the changes, which may be a new object. */
export function withChange(changes: Changes | undefined, path: string): Changes {
  const names = path === '' ? [] : path.split('/')
  return merged(
    changes,
    names.reduceRight<Changes>((below, name) => new Map([[name, below]]), 'all'),
  )
}

function merged(changes: Changes | undefined, more: Changes): Changes {
  if (changes === undefined) return more
  if (changes === 'all' || more === 'all') return 'all'
  for (const [name, below] of more) changes.set(name, merged(changes.get(name), below))
  return changes
}

/** Whether a scan of `changes` looks at `path`. */
export function covers(changes: Changes | undefined, path: string): boolean {
  if (changes === 'all' || changes === undefined) return changes === 'all'
  const [name, ...below] = path.split('/')
  return below.length === 0 ? changes.has(name) : covers(changes.get(name), below.join('/'))
}

import type { Inbox } from '@softstate/core'
import type { VersionState, VersionsStatus } from '../../status/report.js'
import type { Announcement } from '../feed/announcement.js'

const MAX_WAITING_VERSIONS = 64

/** A handler's failure that the next repeat may get past. Any other error ends the queue. */
export class RunFailedError extends Error {
  override name = 'RunFailedError'
}

export type SkipReason = 'full' | 'stale'

interface VersionQueueInit {
  inbox: Inbox
  /** The highest version that an earlier run heard. */
  latest: Announcement | undefined
  saveLatest(latest: Announcement): Promise<void>
  /** Rejects with the signal's reason if that cut it short. */
  handle(announcement: Announcement, signal: AbortSignal): Promise<void>
  /** How long one handling may keep a newer version waiting. */
  staleAfterMs: number
  /** Only the latest version is tried again. */
  onRunFailed(announcement: Announcement, error: RunFailedError, isLatest: boolean): void
  onSkipped(announcement: Announcement, reason: SkipReason): void
  onFatal(error: unknown): void
}

/**
 * Hands over versions one at a time, in rising order. The highest version heard decides what is
 * late, and the inbox decides what is a repeat.
 */
export class VersionQueue {
  readonly #init: VersionQueueInit
  readonly #waiting: Announcement[] = []
  readonly #counts = { handled: 0, failedRuns: 0, duplicates: 0, late: 0, skipped: 0 }
  #latest: Announcement | undefined
  #savedLatest: Announcement | undefined
  #latestState: VersionState = 'unknown'
  #lastFailure: string | undefined
  #worker: Promise<void> | undefined
  #run = new AbortController()
  #staleTimer: NodeJS.Timeout | undefined
  #isStopped = false

  constructor(init: VersionQueueInit) {
    this.#init = init
    this.#latest = this.#savedLatest = init.latest
  }

  offer(announcement: Announcement): void {
    if (this.#isStopped) return
    if (this.#latest === undefined || announcement.version > this.#latest.version) {
      this.#latest = announcement
    } else if (announcement.version < this.#latest.version) {
      this.#counts.late++
      return
    } else if (this.#latestState === 'waiting') {
      this.#counts.duplicates++
      return
    }
    this.#latestState = 'waiting'
    this.#waiting.push(this.#latest)
    this.#skip(this.#waiting.splice(0, this.#waiting.length - MAX_WAITING_VERSIONS), 'full')
    this.#worker ??= this.#work()
    this.#limitRun()
  }

  status(): VersionsStatus {
    return {
      latest: this.#latest && { ...this.#latest, state: this.#latestState },
      waiting: this.#waiting.length + (this.#worker === undefined ? 0 : 1),
      ...this.#counts,
      lastFailure: this.#lastFailure,
      forgottenEarly: this.#init.inbox.stats().evictedLive,
    }
  }

  /** Drops what waits, cuts short the version being handled, and resolves when that has ended. */
  async stop(): Promise<void> {
    this.#isStopped = true
    this.#waiting.length = 0
    this.#run.abort()
    await this.#worker
  }

  async #work(): Promise<void> {
    try {
      for (let next = this.#waiting.shift(); next !== undefined; next = this.#waiting.shift()) {
        this.#run = new AbortController()
        this.#limitRun()
        const state = await this.#receive(next, this.#run.signal)
        this.#liftLimit()
        if (next === this.#latest) this.#latestState = state
      }
    } catch (error) {
      this.#isStopped = true
      this.#liftLimit()
      this.#init.onFatal(error)
    }
    this.#worker = undefined
  }

  /** The sender serves only its newest version, so fetching an older one may never end. */
  #limitRun(): void {
    if (this.#waiting.length === 0) return
    this.#staleTimer ??= setTimeout(() => this.#run.abort(), this.#init.staleAfterMs)
  }

  #liftLimit(): void {
    clearTimeout(this.#staleTimer)
    this.#staleTimer = undefined
  }

  #skip(announcements: Announcement[], reason: SkipReason): void {
    this.#counts.skipped += announcements.length
    for (const announcement of announcements) this.#init.onSkipped(announcement, reason)
  }

  /** Comes before each handling, so that no restart lets an older version follow a newer one. */
  async #saveLatest(): Promise<void> {
    const latest = this.#latest
    if (latest === undefined || latest === this.#savedLatest) return
    await this.#init.saveLatest(latest)
    this.#savedLatest = latest
  }

  async #receive(announcement: Announcement, signal: AbortSignal): Promise<VersionState> {
    const { inbox, handle, onRunFailed } = this.#init
    await this.#saveLatest()
    try {
      const outcome = await inbox.receive(String(announcement.version), () =>
        handle(announcement, signal),
      )
      this.#counts[outcome === 'handled' ? 'handled' : 'duplicates']++
      return 'handled'
    } catch (error) {
      if (signal.aborted && error === signal.reason) {
        if (!this.#isStopped)
          this.#skip([announcement, ...this.#waiting.splice(0, this.#waiting.length - 1)], 'stale')
        return 'unknown'
      }
      if (!(error instanceof RunFailedError)) throw error
      this.#counts.failedRuns++
      this.#lastFailure = error.message
      onRunFailed(announcement, error, announcement === this.#latest)
      return 'failed'
    }
  }
}

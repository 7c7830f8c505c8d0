import type { Inbox } from '@softstate/core'
import { describeError } from '../../runtime/errors.js'
import type { FolderVersion } from '../names/version-file.js'
import type { FollowEvent, SkipReason, VersionState, VersionsStatus } from './types.js'

const MAX_WAITING_VERSIONS = 64

interface VersionQueueInit {
  inbox: Inbox
  /** The highest version that an earlier run heard. */
  latest: FolderVersion | undefined
  saveLatest(latest: FolderVersion): Promise<void>
  /** Rejects if the signal cut it short. */
  handle(version: FolderVersion, signal: AbortSignal): unknown
  /** How long one handling may keep a newer version waiting. */
  staleAfterMs: number
  emit(event: FollowEvent): void
  onFatal(error: unknown): void
}

/**
 * Hands over versions one at a time, in rising order. The highest version heard decides what is
 * late, and the inbox decides what is a repeat.
 */
export class VersionQueue {
  readonly #init: VersionQueueInit
  readonly #waiting: FolderVersion[] = []
  readonly #counts = { handled: 0, failedRuns: 0, duplicates: 0, late: 0, skipped: 0 }
  #latest: FolderVersion | undefined
  #savedLatest: FolderVersion | undefined
  #highestHeard: number
  #latestState: VersionState = 'unknown'
  #lastFailure: string | undefined
  #worker: Promise<void> | undefined
  #run = new AbortController()
  #staleTimer: NodeJS.Timeout | undefined
  #isStopped = false

  constructor(init: VersionQueueInit) {
    this.#init = init
    this.#latest = this.#savedLatest = init.latest
    this.#highestHeard = init.latest?.version ?? 0
  }

  offer(heard: FolderVersion): void {
    if (this.#isStopped) return
    if (heard.version < this.#highestHeard) {
      this.#counts.late++
      return
    }
    this.#highestHeard = heard.version
    const latest = this.#latest
    // A share that restarts raises its number, and that is no new version.
    if (latest === undefined || (heard.version > latest.version && heard.root !== latest.root)) {
      this.#latest = heard
    } else if (this.#latestState === 'waiting') {
      this.#counts.duplicates++
      return
    }
    this.#latestState = 'waiting'
    this.#waiting.push(this.#latest as FolderVersion)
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

  #skip(versions: FolderVersion[], reason: SkipReason): void {
    this.#counts.skipped += versions.length
    for (const version of versions) this.#init.emit({ type: 'skipped', ...version, reason })
  }

  async #receive(next: FolderVersion, signal: AbortSignal): Promise<VersionState> {
    const { inbox, handle, saveLatest, emit } = this.#init
    // Saved before each handling, so that no restart lets an older version follow a newer one.
    const latest = this.#latest as FolderVersion
    if (latest !== this.#savedLatest) await saveLatest(latest)
    this.#savedLatest = latest
    // The next repeat may get past a failure of the handler, but not one of the store.
    let isInHandler = false
    try {
      const outcome = await inbox.receive(String(next.version), async () => {
        isInHandler = true
        signal.throwIfAborted()
        await handle(next, signal)
        isInHandler = false
      })
      this.#counts[outcome === 'handled' ? 'handled' : 'duplicates']++
      return 'handled'
    } catch (error) {
      if (!isInHandler) throw error
      if (signal.aborted) {
        if (!this.#isStopped)
          this.#skip([next, ...this.#waiting.splice(0, this.#waiting.length - 1)], 'stale')
        return 'unknown'
      }
      this.#counts.failedRuns++
      this.#lastFailure = describeError(error)
      emit({ type: 'run-failed', ...next, error, isLatest: next === this.#latest })
      return 'failed'
    }
  }
}

import { HashTimes } from '../../schedule/hash-times.js'
import type { ContentHash, Cursor, ProgressUpdate } from '../ports.js'
import { type Context, SLICE } from './context.js'
import type { Delivery } from './flight.js'

const SAVE_DELAY_MS = 1_000

/**
 * What the progress store has yet to be told, so that a restart can resume.
 *
 * A sweep saves the hashes whose last flight was accepted, and a cursor before which none of those
 * is waiting. A failing hash leaves that set, and so pins nothing. Jitter saves each due time.
 *
 * No change is ever dropped, and none needs to be: however long the store fails, `#fresh` has only
 * held hashes, and the other two only what may be in the store.
 */
export class Progress {
  readonly #context: Context
  readonly #isSweep: boolean
  /** A store that has not been read to its end is never written. */
  #stage: 'off' | 'loading' | 'open' | 'closing' = 'off'
  /** Saved by an earlier run, and not yet met in this one. */
  readonly #unclaimed = new HashTimes()
  /** To be written, with their due times. */
  readonly #fresh = new HashTimes()
  /** In the store, and to be forgotten unless they are fresh too. */
  readonly #stale = new HashTimes()
  /** Being written. If that fails it is sent again as it is, since any part may have been kept. */
  #update: ProgressUpdate | undefined
  #isSaving = false
  #saveAtMs = Infinity
  #loadAtMs = Infinity
  #failedLoads = 0
  #isTrusted = true
  /** How far the clock went back while the node was down. */
  #setBackMs = 0
  #resumedAtMs = -Infinity
  #cursorAtMs = Infinity
  #unservedAtCloseMs: number | undefined

  constructor(context: Context) {
    this.#context = context
    this.#isSweep = context.timing.resume !== undefined
  }

  get deadlineMs(): number {
    return this.#stage === 'open' && !this.#isSaving ? this.#saveAtMs : this.#loadAtMs
  }

  // Loading

  load(): void {
    this.#stage = 'loading'
    this.#loadAtMs = Infinity
    this.#context.actions.push({ type: 'load' })
  }

  tick(): void {
    if (this.#context.nowMs >= this.#loadAtMs) this.load()
  }

  loadedCursor({ position, atMs }: Cursor): void {
    const { nowMs, timing } = this.#context
    if (this.#failedLoads > 0) return
    // A cursor far ahead means that the clock stepped back: the run goes on from it now.
    this.#resumedAtMs = Math.min(atMs, nowMs + (this.#isSweep ? timing.lookaheadMs : 0))
    this.#setBackMs = atMs - this.#resumedAtMs
    timing.resume?.({ position, atMs: this.#resumedAtMs })
  }

  loadedHash(hash: ContentHash, dueAtMs: number | undefined): void {
    this.#unclaimed.set(hash, dueAtMs === undefined ? 0 : dueAtMs - this.#setBackMs)
  }

  loadEnded(isWhole: boolean): void {
    const { nowMs, timing } = this.#context
    if (isWhole) {
      this.#stage = 'open'
      // What was read too late to be trusted must not be vouched for until it is cleared out.
      const startMs = this.#failedLoads > 0 ? nowMs - timing.recordLifetimeMs : nowMs
      this.#cursorAtMs = Number.isFinite(this.#resumedAtMs) ? this.#resumedAtMs : startMs
    } else {
      // The run goes on without it. A later reading serves only to clear out what is there.
      this.#isTrusted = false
      this.#loadAtMs = this.#context.retryAtMs(++this.#failedLoads)
    }
  }

  /** Says, once, when a hash is due if an earlier run announced it and its records still live. */
  claim(hash: ContentHash): number | 'atItsPass' | undefined {
    const { nowMs, slackMs, timing } = this.#context
    const savedMs = this.#unclaimed.delete(hash)
    if (savedMs === undefined) return undefined
    const dueAtMs = this.#isSweep ? this.#resumedAtMs : savedMs
    const isAlive = nowMs < dueAtMs + slackMs && dueAtMs <= nowMs + timing.longestGapMs
    if (this.#isTrusted && isAlive) return this.#isSweep ? 'atItsPass' : dueAtMs
    this.#stale.set(hash)
    return undefined
  }

  // Changes

  accepted(hash: ContentHash, { was, startedAtMs }: Delivery, dueAtMs: number): void {
    if (this.#stage === 'off' || (this.#isSweep && was === 'announced')) return
    // Under jitter an announced hash keeps its mark even while it fails.
    const isStored = !this.#isSweep && was !== 'new'
    if (this.#unclaimed.delete(hash) !== undefined || isStored) this.#stale.set(hash)
    // A flight that lasted into the next cycle finds the due time after that one.
    this.#fresh.set(hash, Math.min(dueAtMs, startedAtMs + this.#context.timing.longestGapMs))
    this.#saveSoon()
  }

  /** A saved due time stays true of a failing hash. A sweep's mark does not, as the cursor goes on. */
  failed(hash: ContentHash, isAnnounced: boolean): void {
    if (this.#isSweep) this.forget(hash, isAnnounced)
  }

  forget(hash: ContentHash, isAnnounced: boolean): void {
    if (this.#stage === 'off') return
    const wasUnsaved = this.#fresh.delete(hash) !== undefined
    const wasUnclaimed = this.#unclaimed.delete(hash) !== undefined
    // What goes while the store is unread will turn up unclaimed.
    const isStored = isAnnounced && !wasUnsaved && (this.#stage !== 'loading' || this.#isTrusted)
    if (wasUnclaimed || isStored) this.#stale.set(hash)
    this.#saveSoon()
  }

  /** For a refresh of everything. Hashes that the snapshot has yet to meet count as new. */
  rewind(byMs: number): void {
    this.#isTrusted = false
    this.#cursorAtMs -= byMs
  }

  // Saving

  get isSaveDue(): boolean {
    const isOpen = this.#stage === 'open' || this.#stage === 'closing'
    return isOpen && !this.#isSaving && this.#context.nowMs >= this.#saveAtMs
  }

  saveNow(): void {
    this.#saveAtMs = -Infinity
  }

  close(unservedSinceMs: number | undefined): void {
    this.#stage = this.#stage === 'open' ? 'closing' : 'off'
    this.#unservedAtCloseMs = unservedSinceMs
    this.saveNow()
  }

  /** `unservedSinceMs` is the earliest due time not yet served, known after a whole snapshot. */
  save(unservedSinceMs: number | undefined): void {
    // A write that is tried again has an old cursor, so another follows it.
    this.#saveAtMs = this.#update ? -Infinity : Infinity
    this.#update ??= this.#nextUpdate(
      this.#stage === 'closing' ? this.#unservedAtCloseMs : unservedSinceMs,
    )
    this.#isSaving = true
    this.#context.actions.push({ type: 'save', update: this.#update })
  }

  saveEnded(isWhole: boolean): void {
    this.#isSaving = false
    // The upkeep tries again.
    if (isWhole) this.#update = undefined
    else this.#saveAtMs = Infinity
  }

  #saveSoon(): void {
    if (this.#update !== undefined && !this.#isSaving) return
    const delayMs = this.#stage === 'closing' ? 0 : SAVE_DELAY_MS
    this.#saveAtMs = Math.min(this.#saveAtMs, this.#context.nowMs + delayMs)
  }

  #nextUpdate(unservedSinceMs: number | undefined): ProgressUpdate {
    const { nowMs, timing, settings } = this.#context
    const accepted: ContentHash[] = []
    const dueAtMs: number[] = []
    const forgotten: ContentHash[] = []
    // After a whole snapshot, what is unclaimed was removed while the node was down.
    const sources = [this.#stale, this.#fresh]
    if (unservedSinceMs !== undefined) sources.unshift(this.#unclaimed)
    for (const source of sources) {
      while (source.size > 0 && accepted.length + forgotten.length < SLICE) {
        const hash = source.first() as ContentHash
        const freshMs = this.#fresh.delete(hash)
        this.#stale.delete(hash)
        this.#unclaimed.delete(hash)
        if (freshMs === undefined) forgotten.push(hash)
        else dueAtMs[accepted.push(hash) - 1] = freshMs
      }
    }
    if (sources.some(({ size }) => size > 0)) this.saveNow()
    if (!this.#isSweep)
      return { cursor: { position: 0, atMs: nowMs }, accepted, dueAtMs, forgotten }
    // The cursor may pass a hash that has gone or failed only in or after the write that says so.
    if (unservedSinceMs !== undefined && this.#stale.size + this.#unclaimed.size === 0) {
      const reachedMs = Math.min(unservedSinceMs - 1, nowMs + timing.lookaheadMs)
      this.#cursorAtMs = Math.max(this.#cursorAtMs, reachedMs)
    }
    const atMs = this.#cursorAtMs
    const position = timing.positionAt?.(atMs, settings.random) ?? 0
    return { cursor: { position, atMs }, accepted, forgotten }
  }
}

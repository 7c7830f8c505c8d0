import { KeySet } from '../../keys/key-set.js'
import type { ContentHash, ProgressStore } from '../ports.js'
import { type Context, SLICE } from './context.js'
import { keyOf } from './flight.js'
import { Alarm, Timers } from './timers.js'
import { STALL_TIMEOUT_MS, walk, walkUnlessStalled } from './walk.js'

const SAVE_DELAY_MS = 1_000
const MAX_UNSAVED = 100_000

interface Change {
  hash: ContentHash
  isAccepted: boolean
}

/**
 * Saves what lets a restart resume: the hashes whose last attempt was accepted, and a cursor
 * before which none of those is waiting. A failing hash leaves that set and so pins nothing.
 */
export class ProgressLog {
  readonly #context: Context
  readonly #store: ProgressStore
  readonly #waitingSinceMs: () => number | undefined
  readonly #alarm: Alarm
  readonly #unsaved = new Map<string, Change>()
  /** Undefined until loaded. A store that cannot be read is never written. */
  #doneUntilMs: number | undefined
  #savedUntilMs = -Infinity
  #isCursorFrozen = false
  /** The hashes that the last run saved, until the snapshot meets them. */
  #unclaimed: KeySet | undefined
  #trustedUntilMs = Infinity
  #saving: Promise<void> | undefined

  /** `waitingSinceMs` gives the earliest due time not yet served, or undefined if that is unknown. */
  constructor(context: Context, store: ProgressStore, waitingSinceMs: () => number | undefined) {
    this.#context = context
    this.#store = store
    this.#waitingSinceMs = waitingSinceMs
    this.#alarm = new Alarm(context.timers, () => void this.save())
  }

  async load(): Promise<void> {
    const { timers, timing, slackMs } = this.#context
    try {
      const cursor = await timers.within(STALL_TIMEOUT_MS, 'Reading the cursor', () =>
        this.#store.cursor(),
      )
      const nowMs = timers.now()
      // A cursor far ahead means that the clock stepped back: the sweep goes on from it now.
      const atMs = Math.min(cursor?.atMs ?? nowMs, nowMs + timing.lookaheadMs)
      if (cursor) {
        timing.resume?.({ position: cursor.position, atMs })
        const saved = new KeySet()
        await walkUnlessStalled(this.#context, this.#store.accepted(), (hash) => saved.add(hash))
        this.#unclaimed = saved
        this.#trustedUntilMs = Math.min(this.#trustedUntilMs, atMs + slackMs)
      }
      this.#doneUntilMs = atMs
      this.#savedUntilMs = atMs
    } catch (error) {
      this.#context.reportFault('progress', error)
    }
  }

  /** Says, once, that an earlier run announced the hash and its records cannot have lapsed yet. */
  claim(hash: ContentHash): boolean {
    const wasSaved = this.#unclaimed?.delete(hash) ?? false
    return wasSaved && this.#context.timers.now() < this.#trustedUntilMs
  }

  /** After a whole snapshot, what is unclaimed was removed while the node was down. */
  async forgetUnclaimed(): Promise<void> {
    const unclaimed = this.#unclaimed ?? []
    this.#unclaimed = undefined
    await walk(this.#context, unclaimed, (hash) => {
      if (this.#context.scheduler.dueAt(hash) === undefined) this.evicted(hash)
    }).catch((error) => this.#context.reportFault('progress', error))
  }

  accepted(hash: ContentHash, key: string): void {
    this.#note(key, { hash, isAccepted: true })
  }

  evicted(hash: ContentHash): void {
    this.#unclaimed?.delete(hash)
    this.#note(keyOf(hash), { hash: new Uint8Array(hash), isAccepted: false })
  }

  failed(hash: ContentHash, key: string): void {
    this.#unclaimed?.delete(hash)
    // Other dropped changes cost one extra send at most. This one would let the cursor skip a hash.
    if (!this.#note(key, { hash, isAccepted: false })) this.#isCursorFrozen = true
  }

  /** For a refresh of everything. Hashes that the snapshot has yet to meet count as new. */
  rewind(byMs: number): void {
    this.#trustedUntilMs = -Infinity
    if (this.#doneUntilMs !== undefined) this.#doneUntilMs -= byMs
  }

  save(): Promise<void> {
    this.#saving ??= this.#saveAll().finally(() => {
      this.#saving = undefined
    })
    return this.#saving
  }

  /** The last save. It needs a deadline of its own, since the abort ended the shared timers. */
  async close(): Promise<void> {
    const { clock, sendTimeoutMs } = this.#context.settings
    this.#advanceCursor()
    this.#isCursorFrozen = true
    await new Timers(clock, new AbortController().signal)
      .within(sendTimeoutMs, 'Saving progress', async () => {
        await this.#saving
        await this.save()
      })
      .catch((error) => this.#context.reportFault('progress', error))
  }

  #note(key: string, change: Change): boolean {
    if (this.#unsaved.size >= MAX_UNSAVED && !this.#unsaved.has(key)) return false
    if (this.#unsaved.size === 0) this.#alarm.ringBy(this.#context.timers.now() + SAVE_DELAY_MS)
    this.#unsaved.set(key, change)
    return true
  }

  #advanceCursor(): void {
    const { timers, timing } = this.#context
    const waitingSinceMs = this.#waitingSinceMs()
    if (this.#isCursorFrozen || this.#doneUntilMs === undefined) return
    if (waitingSinceMs === undefined) return
    const reachedMs = Math.min(waitingSinceMs - 1, timers.now() + timing.lookaheadMs)
    this.#doneUntilMs = Math.max(this.#doneUntilMs, reachedMs)
  }

  async #saveAll(): Promise<void> {
    const { timers, timing, settings } = this.#context
    if (this.#doneUntilMs === undefined) return
    try {
      for (let isLast = false; !isLast; ) {
        isLast = this.#unsaved.size <= SLICE
        // The cursor may pass a failed hash only in or after the write that forgets it.
        if (isLast) this.#advanceCursor()
        const atMs: number = isLast
          ? this.#doneUntilMs
          : Math.min(this.#doneUntilMs, this.#savedUntilMs)
        const changes: [string, Change][] = []
        for (const entry of this.#unsaved) if (changes.push(entry) === SLICE) break
        const hashesWhere = (isAccepted: boolean): ContentHash[] =>
          changes.flatMap(([, change]) => (change.isAccepted === isAccepted ? [change.hash] : []))
        await this.#store.save({
          cursor: {
            position: timing.positionAt?.(atMs, settings.random) ?? 0,
            atMs: timers.toWallMs(atMs),
          },
          accepted: hashesWhere(true),
          forgotten: hashesWhere(false),
        })
        this.#savedUntilMs = atMs
        for (const [key, change] of changes) {
          if (this.#unsaved.get(key) === change) this.#unsaved.delete(key)
        }
      }
      if (this.#unsaved.size > 0) this.#alarm.ringBy(timers.now() + SAVE_DELAY_MS)
    } catch (error) {
      this.#context.reportFault('progress', error)
    }
  }
}

import { refuseUnknown, requireFunction, requireInRange, withDefaults } from '../common/options.js'
import type { DueCounts } from './due-counts.js'
import { jitterTiming } from './jitter-timing.js'
import type { PlaceSearch, Span } from './places.js'
import { Schedule } from './schedule.js'
import type { ContentHash, Timing } from './timing.js'

export interface RepublishSchedulerOptions {
  /** Wall-clock milliseconds. Default: `Date.now`. */
  now?: () => number
  /** From 0 up to 1. Default: `Math.random`. */
  random?: () => number
  /** Default: `jitterTiming()`. */
  timing?: Timing
}

export interface DrainOptions {
  /** The most hashes to return. Default: no limit. */
  limit?: number
  /** If any hash is due, those due within this time may go with it. Default: 0. */
  lookaheadMs?: number
  /** Sees each hash in turn. Refusing one that is not yet due ends the drain before it. */
  admit?: (hash: ContentHash, isDue: boolean) => boolean
}

/**
 * Keeps exactly one due time for each hash. It owns no timer: ask `nextDueAt` when to come back.
 * A method that takes a hash throws unless that is a `Uint8Array` of 1 to 128 bytes.
 *
 * @example
 * const scheduler = new RepublishScheduler()
 * scheduler.seedColdStart(heldHashes)
 * for (const hash of scheduler.drainCycle()) scheduler.scheduleSteady(hash)
 * @throws {TypeError} For an option that is unknown or of the wrong type.
 */
export class RepublishScheduler {
  readonly #now: () => number
  readonly #random: () => number
  readonly #timing: Timing
  readonly #shutdown = new AbortController()
  #schedule = new Schedule()

  constructor(options: RepublishSchedulerOptions = {}) {
    const { now, random, timing } = withDefaults<Required<RepublishSchedulerOptions>>(
      { now: () => Date.now(), random: () => Math.random(), timing: jitterTiming() },
      options,
    )
    requireFunction('now', now)
    requireFunction('random', random)
    requireFunction('timing.steady', timing?.steady)
    requireFunction('timing.coldStart', timing.coldStart)
    this.#now = now
    this.#random = random
    this.#timing = timing
  }

  /** How many hashes have a due time. */
  get size(): number {
    return this.#schedule.queue.size
  }

  isEmpty(): boolean {
    return this.size === 0
  }

  /** Gives the hash a fresh steady due time, in place of any other. */
  scheduleSteady(hash: ContentHash): void {
    this.#schedule.select(hash)
    this.#drawSteady(hash)
  }

  /** Schedules the hash only if it has no due time, and returns whether it did. */
  scheduleSteadyIfAbsent(hash: ContentHash): boolean {
    if (this.#schedule.select(hash).isScheduled) return false
    this.#drawSteady(hash)
    return true
  }

  /** Gives a cold-start time to each hash that has no due time, and returns how many. */
  seedColdStart(hashes: Iterable<ContentHash>): number {
    const nowMs = this.#now()
    let added = 0
    for (const hash of hashes) {
      const { isScheduled, isAnnounced, selections } = this.#schedule.select(hash)
      if (isScheduled) continue
      const dueAtMs = this.#timing.coldStart(hash, nowMs, this.#random, isAnnounced)
      this.#reselect(hash, selections).setDue(dueAtMs)
      added++
    }
    return added
  }

  /** Removes the due time and the announced mark. */
  unschedule(hash: ContentHash): void {
    this.#schedule.select(hash).forget()
    this.#schedule = this.#schedule.shrunk()
  }

  /** Records that a peer accepted the hash. The mark needs no due time, and survives a drain. */
  markAnnounced(hash: ContentHash): void {
    this.#schedule.select(hash).markAnnounced()
  }

  isAnnounced(hash: ContentHash): boolean {
    return this.#schedule.select(hash).isAnnounced
  }

  /**
   * Removes and returns the due hashes, earliest first. If `admit` throws, all stay scheduled.
   *
   * @throws {RangeError} For a `limit` or `lookaheadMs` out of range.
   */
  drainCycle(options: DrainOptions = {}): ContentHash[] {
    const { limit, lookaheadMs, admit } = checkDrainOptions(options)
    const nowMs = this.#now()
    const drained: ContentHash[] = []
    const dueTimes: number[] = []
    try {
      while (drained.length < limit && this.size > 0) {
        const dueAtMs = this.#schedule.firstDueAt
        const isDue = dueAtMs <= nowMs
        if (!isDue && !(drained.length > 0 && dueAtMs <= nowMs + lookaheadMs)) break
        const hash = this.#schedule.selectFirst()
        const { selections } = this.#schedule
        if (admit !== undefined) {
          if (!admit(hash, isDue) && !isDue) break
          dueTimes.push(dueAtMs)
        }
        this.#reselect(hash, selections).drain()
        drained.push(hash)
      }
    } catch (error) {
      for (const [at, dueAtMs] of dueTimes.entries()) this.scheduleAt(drained[at], dueAtMs)
      throw error
    }
    return drained
  }

  dueAt(hash: ContentHash): number | undefined {
    return this.#schedule.select(hash).dueAt
  }

  /** The earliest due time, or undefined when nothing is scheduled. */
  nextDueAt(): number | undefined {
    return this.isEmpty() ? undefined : this.#schedule.firstDueAt
  }

  /** The shutdown signal for whatever drives this scheduler. */
  get signal(): AbortSignal {
    return this.#shutdown.signal
  }

  /** Fires `signal`. The schedule stays as it is. */
  abort(): void {
    this.#shutdown.abort()
  }

  /** @internal Replaces any due time. */
  scheduleAt(hash: ContentHash, dueAtMs: number): void {
    this.#schedule.select(hash).setDue(dueAtMs)
  }

  /** @internal */
  get announcedCount(): number {
    return this.#schedule.announcedCount
  }

  /** @internal A copy, in no order. */
  dueTimes(): Float64Array {
    return this.#schedule.queue.times()
  }

  /** @internal */
  get dueCounts(): DueCounts {
    return this.#schedule.queue.counts
  }

  /** @internal */
  shiftDueTimes(deltaMs: number): void {
    this.#schedule.queue.shift(deltaMs)
  }

  /** @internal Reads every due time. */
  nearestAnnounced(search: PlaceSearch): ContentHash | undefined {
    return this.#schedule.nearestAnnounced(search)
  }

  /** @internal Reads every due time. */
  bringForward(span: Span, intervalMs: number): number {
    return this.#schedule.bringForward(span, intervalMs, this.#now())
  }

  #drawSteady(hash: ContentHash): void {
    const { selections } = this.#schedule
    const dueAtMs = this.#timing.steady(hash, this.#now(), this.#random)
    this.#reselect(hash, selections).setDue(dueAtMs)
  }

  /** A callback may have asked this scheduler about another hash. */
  #reselect(hash: ContentHash, selections: number): Schedule {
    return this.#schedule.selections === selections ? this.#schedule : this.#schedule.select(hash)
  }
}

function checkDrainOptions({ limit = Infinity, lookaheadMs = 0, admit, ...rest }: DrainOptions) {
  refuseUnknown(rest)
  if (limit !== Infinity) {
    requireInRange('limit', limit, 0)
    if (!Number.isInteger(limit)) throw new RangeError(`limit must be a whole number; got ${limit}`)
  }
  if (lookaheadMs !== Infinity) requireInRange('lookaheadMs', lookaheadMs, 0)
  if (admit !== undefined) requireFunction('admit', admit)
  return { limit, lookaheadMs, admit }
}

import { requireCount } from '../common/options.js'
import type { Abortable, ContentHash, Hashes } from './ports.js'
import type { HashStatus, RepublisherStatus } from './reports.js'
import { Context } from './runtime/context.js'
import { Engine } from './runtime/engine.js'
import { keyOf } from './runtime/flight.js'
import { type RepublisherOptions, resolveOptions } from './runtime/options.js'
import { walk } from './runtime/walk.js'

/**
 * Announces every held hash again before its records expire, without bursts.
 *
 * @example
 * const republisher = new Republisher({ holdings, network })
 * republisher.start()
 * cache.on('put', (hash) => republisher.added(hash))
 * cache.on('delete', (hash) => republisher.evicted(hash))
 */
export class Republisher {
  readonly #context: Context
  readonly #engine: Engine
  #loaded: Promise<void> | undefined
  #stopped: Promise<void> | undefined

  /** @throws {TypeError | RangeError} For a missing port, or a setting unknown or out of range. */
  constructor(options: RepublisherOptions) {
    this.#context = new Context(resolveOptions(options))
    this.#engine = new Engine(this.#context)
  }

  /**
   * Returns at once. The saved progress and the holder snapshot are read in the background.
   *
   * @throws {Error} After `stop`. Make a new Republisher instead.
   */
  start(): void {
    if (this.#context.isStopped) throw new Error('A stopped Republisher cannot be started again')
    this.#loaded ??= this.#engine.start()
  }

  /** Abandons walks and sends, rejects pending `announce` calls, and saves the progress. */
  stop(): Promise<void> {
    this.#stopped ??= this.#engine.stop()
    return this.#stopped
  }

  /** The hash is new or gained a block. It goes out now, unless it is announced or on its way. */
  added(hash: ContentHash): void {
    if (this.#engine.isAnnounced(hash) || this.#context.isStopped) return
    if (!this.#engine.sendNow(hash)) this.#engine.seeder.overflowed()
  }

  /** The hash is no longer held. No send that starts after this carries it. */
  evicted(hash: ContentHash): void {
    this.#engine.drop(hash)
  }

  /**
   * As `added`, and resolves once a peer has accepted the hash. If `signal` aborts first, it
   * rejects and the hash stays queued.
   *
   * @throws An error named `NotHeldError` if the hash is evicted, or its coverage is empty.
   */
  async announce(hash: ContentHash, { signal }: Abortable = {}): Promise<void> {
    this.#context.scheduler.signal.throwIfAborted()
    if (this.#engine.isSurelyFindable(hash)) return
    if (!this.#engine.sendNow(hash)) this.#engine.sendSoon(hash)
    await this.#engine.waiters.forOne(hash, signal)
  }

  /**
   * Announces many hashes as fast as the receivers take them, in keyspace order under a sweep.
   * Resolves once each has been accepted or is no longer held. If `signal` aborts first, it
   * rejects and the hashes read so far stay queued.
   */
  async announceAll(hashes: Hashes, { signal }: Abortable = {}): Promise<void> {
    const { backlog, waiters } = this.#engine
    this.#context.scheduler.signal.throwIfAborted()
    await waiters.forAll(async (awaited) => {
      // The saved progress says which hashes need no sending.
      await this.#loaded
      await backlog.holdDuring(() =>
        walk(this.#context, hashes, (hash) => {
          signal?.throwIfAborted()
          if (this.#engine.isSurelyFindable(hash)) return
          if (awaited.add(hash)) this.#engine.sendSoon(hash)
        }),
      )
      this.#engine.wake()
    }, signal)
  }

  /** Sends one held hash again now. Without a hash, sends all of them, at the catch-up rate. */
  refresh(hash?: ContentHash): void {
    const { scheduler, timing } = this.#context
    if (hash === undefined) {
      scheduler.shiftDueTimes(-timing.longestGapMs)
      this.#engine.progress?.rewind(timing.longestGapMs)
      this.#engine.wake()
    } else if (!this.#context.isStopped && !this.#engine.sendNow(hash)) {
      this.#engine.sendSoon(hash)
    }
  }

  /** Call this when a peer connects. If none could be reached, the waiting hashes are tried now. */
  peersAvailable(): void {
    if (!this.#engine.retries.probeSoon()) return
    this.#engine.flights.sender.endRests()
    this.#engine.wake()
  }

  /** The state of one hash, or undefined if it is not held. */
  inspect(hash: ContentHash): HashStatus | undefined {
    const { scheduler, timers } = this.#context
    const dueAtMs = scheduler.dueAt(hash)
    if (dueAtMs === undefined) return undefined
    return {
      announced: scheduler.isAnnounced(hash),
      inFlight: this.#engine.flights.get(hash) !== undefined,
      dueAtMs: timers.toWallMs(dueAtMs),
      failures: this.#engine.retries.failuresOf(keyOf(hash)),
    }
  }

  /** Reads every due time, which takes a few milliseconds for a million hashes. */
  status(): RepublisherStatus {
    return this.#engine.health.status()
  }

  /** How many hashes come due in each equal slice of the next interval. The first has the overdue. */
  forecast(slices: number): number[] {
    requireCount('slices', slices)
    return this.#engine.health.forecast(slices)
  }
}

import { requireCount } from '../common/options.js'
import { KeySet } from '../keys/key-set.js'
import { checkHash } from '../schedule/schedule.js'
import { Driver } from './driver/driver.js'
import { Timers } from './driver/timers.js'
import { TooManyWaitersError, Waiters } from './driver/waiters.js'
import type { Tally } from './machine/context.js'
import type { Machine } from './machine/machine.js'
import { forecastOf, hashStatusOf, statusOf } from './machine/status.js'
import {
  checkProgress,
  type RepublisherOptions,
  type RepublisherSettings,
  resolveOptions,
} from './options.js'
import type { Abortable, ContentHash, Hashes, ProgressStore } from './ports.js'
import type { HashStatus, RepublisherStatus } from './reports.js'

/** While offline nothing ends a wait, so these bound the calls that may be waiting then. */
const MAX_OFFLINE_SINGLES = 100_000
const MAX_OFFLINE_GROUPS = 1_000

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
  readonly #settings: RepublisherSettings
  /** For the callers' lists, which outlast a scope. */
  readonly #timers: Timers
  readonly #waiters = new Waiters()
  readonly #tally: Tally = { recordsAccepted: 0, recordsFailed: 0, repairs: 0, isOffline: false }
  /** Refreshes that no peer has answered yet. Progress saved for the next scope must not undo them. */
  readonly #refreshing = new KeySet()
  #isRefreshingAll = false
  /** Listed before `start`, when it is not yet known which of them the saved progress vouches for. */
  #listedEarly = new KeySet()
  #driver: Driver
  #progress: ProgressStore | undefined
  /** The drivers of earlier scopes have made their last save. */
  #handedOver: Promise<unknown> = Promise.resolve()
  #isStarted = false
  #stopped: Promise<void> | undefined

  /** @throws {TypeError | RangeError} For a missing port, or a setting unknown or out of range. */
  constructor(options: RepublisherOptions) {
    this.#settings = resolveOptions(options)
    this.#timers = new Timers(this.#settings.clock)
    this.#progress = this.#settings.progress
    this.#driver = this.#newDriver()
  }

  /**
   * Returns at once. The saved progress and the holder snapshot are read in the background.
   *
   * @throws {Error} After `stop`. Make a new Republisher instead.
   */
  start(): void {
    if (this.#stopped) throw new Error('A stopped Republisher cannot be started again')
    if (this.#isStarted) return
    this.#isStarted = true
    this.#driver.start(this.#progress)
    this.#queueListedEarly()
  }

  /** Abandons walks and sends, rejects pending `announce` calls, and saves the progress. */
  stop(): Promise<void> {
    if (this.#stopped) return this.#stopped
    this.#timers.stop()
    this.#stopped = Promise.all([this.#handedOver, this.#driver.stop()]).then(() => {})
    this.#waiters.rejectAll(this.#timers.signal.reason)
    return this.#stopped
  }

  /**
   * The network or the node's addresses changed, so the records sent so far no longer count.
   * Everything is announced anew, but for what `progress`, the store of the new scope, vouches for.
   * The old store gets its last save first. Waiting calls go on waiting, for the new scope.
   */
  changeScope(progress?: ProgressStore): void {
    checkProgress(progress)
    this.#progress = progress
    if (!this.#isStarted || this.#stopped) return
    const stopping = [this.#handedOver, this.#driver.stop()]
    const driver = this.#newDriver()
    this.#driver = driver
    this.#handedOver = Promise.all(stopping).then(() => driver.start(progress))
    if (this.#isRefreshingAll) driver.tell({ type: 'refreshAll' })
    for (const hash of this.#refreshing) driver.tell({ type: 'refresh', hash })
    for (const hash of this.#waiters.singleHashes())
      driver.tell({ type: 'announce', hash, isUrgent: true })
    for (const group of this.#waiters.groups) {
      void group.fill((request) =>
        this.#queueAll(group.all, undefined, (hash) => {
          request(hash)
          return true
        }),
      )
    }
  }

  /** The hash is new or gained a block. It goes out now, unless it is announced or on its way. */
  added(hash: ContentHash): void {
    this.#driver.tell({ type: 'added', hash })
  }

  /** As `announceAll`, but it resolves once the hashes are queued, and leaves nothing waiting. */
  async addedAll(hashes: Hashes, { signal }: Abortable = {}): Promise<void> {
    await this.#queueAll(hashes, signal, () => true)
  }

  /** The hash is no longer held. No send that starts after this carries it. */
  evicted(hash: ContentHash): void {
    this.#driver.tell({ type: 'evicted', hash })
  }

  /**
   * As `added`, and resolves once a peer has accepted the hash. If `signal` aborts first, it
   * rejects and the hash stays queued.
   *
   * @throws An error named `NotHeldError` if the hash is evicted, or its coverage is empty.
   * @throws An error named `TooManyWaitersError` if the node is offline and 100,000 calls wait.
   */
  async announce(hash: ContentHash, { signal }: Abortable = {}): Promise<void> {
    this.#timers.signal.throwIfAborted()
    const request = (): void => this.#driver.tell({ type: 'announce', hash, isUrgent: true })
    const isCrowded = this.#tally.isOffline && this.#waiters.singleCount >= MAX_OFFLINE_SINGLES
    // A call that will not wait still queues its hash. One for an announced hash has ended by then.
    if (signal?.aborted || isCrowded) {
      const unwilling = new AbortController()
      const waiting = this.#waiters.forOne(hash, unwilling.signal, request)
      unwilling.abort(signal?.aborted ? signal.reason : new TooManyWaitersError())
      return waiting
    }
    return this.#waiters.forOne(hash, signal, request)
  }

  /**
   * Announces many hashes as fast as the receivers take them, in keyspace order under a sweep.
   * Resolves once each has been accepted or is no longer held. If `signal` aborts first, it
   * rejects and the hashes read so far stay queued.
   *
   * @throws An error named `TooManyWaitersError` if the node is offline and 1,000 calls wait.
   */
  async announceAll(hashes: Hashes, { signal }: Abortable = {}): Promise<void> {
    this.#timers.signal.throwIfAborted()
    if (this.#tally.isOffline && this.#waiters.groups.size >= MAX_OFFLINE_GROUPS) {
      await this.addedAll(hashes, { signal })
      throw new TooManyWaitersError()
    }
    await this.#waiters.forAll(signal, (request) => this.#queueAll(hashes, signal, request))
  }

  /** Sends one held hash again now. Without a hash, sends all of them, at the catch-up rate. */
  refresh(hash?: ContentHash): void {
    this.#driver.tell(hash === undefined ? { type: 'refreshAll' } : { type: 'refresh', hash })
    if (hash === undefined) this.#isRefreshingAll = true
    else if (!this.#stopped) this.#refreshing.add(hash)
  }

  /**
   * Asks the network now for this hash, or as soon as it is sent. Without one, for a new sample.
   * The verdict is `pending` meanwhile. It does nothing if the network port cannot audit.
   */
  audit(hash?: ContentHash): void {
    this.#driver.tell({ type: 'audit', hash })
  }

  /** Call this when a peer connects. If none could be reached, the waiting hashes are tried now. */
  peersAvailable(): void {
    this.#driver.askForPeers()
    this.#driver.tell({ type: 'peerConnected' })
  }

  /** The state of one hash, or undefined if it is not held. */
  inspect(hash: ContentHash): HashStatus | undefined {
    const status = hashStatusOf(this.machine, hash)
    return status && { ...status, dueAtMs: status.dueAtMs - this.#driver.timers.aheadMs }
  }

  /** Reads every due time, which takes a few milliseconds for a million hashes. */
  status(): RepublisherStatus {
    const { timers } = this.#driver
    this.#driver.askForPeers()
    const status = statusOf(this.machine, timers.now())
    const { audit } = status
    if (status.nextDueAtMs !== undefined) status.nextDueAtMs -= timers.aheadMs
    if (audit?.atMs !== undefined) audit.atMs -= timers.aheadMs
    if (audit?.repairAtMs !== undefined) audit.repairAtMs -= timers.aheadMs
    return status
  }

  /** How many hashes come due in each equal slice of the next interval. The first has the overdue. */
  forecast(slices: number): number[] {
    requireCount('slices', slices)
    return forecastOf(this.machine, slices, this.#driver.timers.now())
  }

  /** @internal For the simulator's invariant checks. */
  get machine(): Machine {
    return this.#driver.machine
  }

  #newDriver(): Driver {
    return new Driver(this.#settings, this.#tally, (hash, isHeld) => {
      if (isHeld) this.#isRefreshingAll = false
      if (this.#refreshing.size > 0) this.#refreshing.delete(hash)
      this.#waiters.settle(hash, isHeld)
    })
  }

  async #queueAll(
    hashes: Hashes,
    signal: AbortSignal | undefined,
    isNew: (hash: ContentHash) => boolean,
  ): Promise<void> {
    if (!this.#isStarted) return this.#keepForStart(hashes, signal, isNew)
    // The saved progress says which hashes need no sending.
    await this.#handedOver
    const driver = this.#driver
    await driver.loaded
    this.#timers.signal.throwIfAborted()
    driver.tell({ type: 'bulkBegan' })
    try {
      await this.#timers.walk(hashes, (hash) => {
        signal?.throwIfAborted()
        if (isNew(hash)) this.#driver.tell({ type: 'announce', hash, isUrgent: false })
      })
    } finally {
      driver.tell({ type: 'bulkEnded' })
    }
  }

  async #keepForStart(
    hashes: Hashes,
    signal: AbortSignal | undefined,
    isNew: (hash: ContentHash) => boolean,
  ): Promise<void> {
    this.#timers.signal.throwIfAborted()
    try {
      await this.#timers.walk(hashes, (hash) => {
        signal?.throwIfAborted()
        checkHash(hash)
        if (isNew(hash)) this.#listedEarly.add(hash)
      })
    } finally {
      if (this.#isStarted) this.#queueListedEarly()
    }
  }

  #queueListedEarly(): void {
    const hashes = this.#listedEarly
    if (hashes.size === 0) return
    this.#listedEarly = new KeySet()
    // These were checked, so it rejects only on `stop`.
    this.addedAll(hashes).catch(() => {})
  }
}

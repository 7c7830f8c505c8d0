import type { ContentHash } from '../ports.js'
import { Backlog } from './backlog.js'
import type { Context } from './context.js'
import { type Flight, keyOf } from './flight.js'
import { Flights, FULL_WINDOW_CHECK_MS } from './flights.js'
import { Health } from './health.js'
import { ProgressLog } from './progress-log.js'
import { Retries } from './retries.js'
import { Seeder } from './seeder.js'
import { Alarm } from './timers.js'
import { Waiters } from './waiters.js'

/** Also the longest that a sleep or a clock step goes unnoticed. */
const UPKEEP_INTERVAL_MS = 30_000

/** Joins the parts: moves due hashes into flight, and acts on how each flight ends. */
export class Engine {
  readonly backlog: Backlog
  readonly flights: Flights
  readonly retries: Retries
  readonly seeder: Seeder
  readonly health: Health
  readonly waiters = new Waiters()
  readonly progress: ProgressLog | undefined
  readonly #context: Context
  readonly #alarm: Alarm
  #isStarted = false

  constructor(context: Context) {
    // Only a sweep can resume. Jitter ignores the age of records, and so could not vouch for them.
    const store = context.timing.resume && context.settings.progress
    this.#context = context
    this.#alarm = new Alarm(context.timers, () => this.#advance())
    this.backlog = new Backlog(context)
    this.retries = new Retries(context)
    this.seeder = new Seeder(context, {
      seed: (hash) => this.#seed(hash),
      seeded: () => this.#seeded(),
    })
    this.flights = new Flights(context, {
      reached: () => this.#reached(),
      firstAccepted: (flight) => this.#firstAccepted(flight),
      notHeld: (flight) => this.drop(flight.hash),
      landed: (flight) => this.#landed(flight),
    })
    this.health = new Health(context, this)
    this.progress =
      store &&
      new ProgressLog(context, store, () =>
        this.seeder.isComplete ? this.health.waitingSinceMs() : undefined,
      )
  }

  /** Resolves when the saved progress is loaded. The snapshot is read after that. */
  async start(): Promise<void> {
    this.#isStarted = true
    this.wake()
    this.#keepUp()
    await this.progress?.load()
    if (this.#context.isStopped) return
    void this.backlog.holdDuring(() => this.seeder.start()).then(() => this.wake())
  }

  async stop(): Promise<void> {
    const { scheduler } = this.#context
    scheduler.abort()
    // Before the flights go, since they hold the cursor back.
    const saved = this.progress?.close()
    this.flights.cancelAll()
    this.waiters.rejectAll(scheduler.signal.reason)
    await saved
  }

  wake(): void {
    if (this.#isStarted) this.#alarm.ringSoon()
  }

  /** Asks the saved progress too, since the snapshot may not have come to this hash yet. */
  isAnnounced(hash: ContentHash): boolean {
    const { scheduler } = this.#context
    if (scheduler.isAnnounced(hash)) return true
    if (!this.progress?.claim(hash)) return false
    scheduler.markAnnounced(hash)
    scheduler.seedColdStart([hash])
    this.wake()
    return true
  }

  /** Announced, with no failure or delay since then that could have let its records lapse. */
  isSurelyFindable(hash: ContentHash): boolean {
    if (!this.isAnnounced(hash) || this.retries.failuresOf(keyOf(hash)) > 0) return false
    const { scheduler, timers, slackMs } = this.#context
    const flight = this.flights.get(hash)
    const dueAtMs = flight?.accepted === 0 ? flight.dueAtMs : (scheduler.dueAt(hash) as number)
    return timers.now() - dueAtMs < slackMs
  }

  /** Sends a hash ahead of the backlog. Returns false if the queue has no room for it. */
  sendNow(hash: ContentHash): boolean {
    const { scheduler } = this.#context
    const dueAtMs = scheduler.dueAt(hash) ?? Infinity
    if (this.flights.join(hash)) return true
    if (!this.flights.queueUrgent(hash, dueAtMs)) return false
    scheduler.scheduleSteady(hash)
    this.wake()
    return true
  }

  /** Sends a hash with the backlog, in its order but outside its pace. Needs no room in a queue. */
  sendSoon(hash: ContentHash): void {
    const { scheduler, timers } = this.#context
    if (this.flights.join(hash)) return
    scheduler.seedColdStart([hash])
    const nowMs = timers.now()
    if ((scheduler.dueAt(hash) as number) > nowMs) scheduler.scheduleAt(hash, nowMs)
    this.backlog.exemptOne()
    this.wake()
  }

  drop(hash: ContentHash): void {
    this.#context.scheduler.unschedule(hash)
    const key = keyOf(hash)
    const flight = this.flights.get(hash)
    if (flight) this.flights.cancel(flight)
    this.retries.forget(key)
    this.progress?.evicted(hash)
    this.waiters.notHeld(hash, key)
    this.wake()
  }

  #advance(): void {
    const { flights, backlog, retries } = this
    const { scheduler, timers, settings } = this.#context
    flights.startUrgent()
    if (flights.hasUnstarted) this.wake()
    flights.leaveStragglers()

    const window = retries.isOffline ? settings.batchSize : settings.maxInFlight
    const room = Math.min(window, settings.maxInFlight) - flights.dueCount
    const readyAtMs = Math.max(backlog.readyAtMs(), retries.probeAtMs)
    const nowMs = timers.now()
    if (readyAtMs > nowMs) {
      // A later time is left to the upkeep, which wakes this anyway.
      if (readyAtMs - nowMs <= UPKEEP_INTERVAL_MS) this.#alarm.ringBy(readyAtMs)
    } else if (room <= 0) {
      this.#alarm.ringBy(nowMs + FULL_WINDOW_CHECK_MS)
    } else {
      if (retries.isOffline) retries.probed()
      const dueAtMs = scheduler.nextDueAt() as number
      for (const hash of backlog.release(room)) flights.startDue(hash, dueAtMs)
      this.wake()
    }
  }

  #keepUp(): void {
    this.#context.timers.after(UPKEEP_INTERVAL_MS, () => {
      this.flights.failStalledReads()
      this.flights.sender.forgetIdleReceivers()
      this.health.reportOverload()
      void this.progress?.save()
      this.wake()
      this.#keepUp()
    })
  }

  #seed(hash: ContentHash): boolean {
    const { scheduler } = this.#context
    if (this.progress?.claim(hash)) scheduler.markAnnounced(hash)
    return scheduler.seedColdStart([hash]) > 0
  }

  #seeded(): void {
    if (this.seeder.isComplete) void this.progress?.forgetUnclaimed()
    this.wake()
  }

  #reached(): void {
    if (!this.retries.reachedReceiver()) return
    this.flights.sender.endRests()
    this.wake()
  }

  #firstAccepted(flight: Flight): void {
    const { scheduler } = this.#context
    const wasFailing = this.retries.forget(flight.key)
    flight.isNews = wasFailing || !scheduler.isAnnounced(flight.hash)
    // A retry that was brought forward during this flight is no longer needed.
    if (wasFailing) scheduler.scheduleSteady(flight.hash)
    scheduler.markAnnounced(flight.hash)
    this.waiters.accepted(flight.hash, flight.key)
  }

  #landed(flight: Flight): void {
    if (flight.record) this.health.noteReplicas(flight.accepted)
    if (flight.accepted === 0) {
      if (this.retries.failuresOf(flight.key) === 0) this.progress?.failed(flight.hash, flight.key)
      this.retries.failed(flight)
    } else if (flight.isNews) {
      // Saved only now, so that a restart repeats a hash that reached just some of its receivers.
      this.progress?.accepted(flight.hash, flight.key)
    }
    this.wake()
  }
}

import type { Span } from '../../schedule/places.js'
import { RepublishScheduler } from '../../schedule/scheduler.js'
import type { ContentHash, Coverage } from '../ports.js'
import type { Backlog } from './backlog.js'
import type { Connectivity } from './connectivity.js'
import { type Context, SLICE } from './context.js'
import { type Delivery, type Flight, isDelivery, keyOf } from './flight.js'
import type { Health } from './health.js'
import { LookupQueue, type Stretch } from './lookup-queue.js'
import type { Progress } from './progress.js'
import type { Lookup } from './protocol.js'
import type { SendQueues } from './send-queues.js'

/** Once most receivers have accepted a hash, the others get this long before it is audited. */
const SETTLING_MS = 1_000
const QUEUED = { name: 'queued' } as const
const OVER = { name: 'over' } as const

interface Failing {
  readonly hash: ContentHash
  /** `-Infinity` for a hash that was never announced. */
  readonly lapsesAtMs: number
  failures: number
}

interface Tables {
  readonly connectivity: Connectivity
  readonly health: Health
  readonly sendQueues: SendQueues
  readonly progress: Progress
}

/**
 * The life of a hash, from top to bottom. Nothing else writes a due time or a phase.
 *
 *     listed ──► at rest ── due ──► reading ──► routing ◄──► sending ──► landed ──► at rest
 *     added ───► queued ───────────────┘                                   └ refused: due sooner
 *
 * A hash gets its next due time as it takes off, so nothing that befalls a flight can leave it
 * without one. An eviction, or an empty coverage, ends its life in any phase.
 */
export class Lifecycle {
  readonly scheduler: RepublishScheduler
  readonly flights = new Map<string, Flight>()
  /** Hashes whose last flight no receiver accepted. */
  readonly failing = new Map<string, Failing>()
  readonly queued = new Set<Flight>()
  readonly lookupQueue = new LookupQueue()
  urgentCount = 0
  readonly #context: Context
  readonly #tables: Tables
  #routesLeftThisTurn = 0

  constructor(context: Context, tables: Tables) {
    const { timing, random } = context.settings
    this.#context = context
    this.#tables = tables
    this.scheduler = new RepublishScheduler({ timing, random, now: () => context.nowMs })
  }

  /** The earliest times among the hashes at rest, and the flights that most have yet to accept. */
  unserved(): { dueAtMs: number; lapsesAtMs: number; startedAtMs: number } {
    let dueAtMs = this.scheduler.nextDueAt() ?? Infinity
    let lapsesAtMs = Infinity
    let startedAtMs = Infinity
    for (const flight of this.flights.values()) {
      const { phase } = flight
      if (isDelivery(phase) && phase.mostlyDoneAtMs !== Infinity) continue
      dueAtMs = Math.min(dueAtMs, flight.dueAtMs)
      lapsesAtMs = Math.min(lapsesAtMs, flight.lapsesAtMs)
      if ('startedAtMs' in phase) startedAtMs = Math.min(startedAtMs, phase.startedAtMs)
    }
    return { dueAtMs, lapsesAtMs, startedAtMs }
  }

  /** Whether most receivers have had each hash that was due by then. */
  hasServed(atMs: number): boolean {
    return (this.scheduler.nextDueAt() ?? Infinity) > atMs && this.unserved().dueAtMs > atMs
  }

  /** Whether the hash has no flight, or one that waits only for stragglers. */
  isSettled(key: string): boolean {
    const phase = this.flights.get(key)?.phase
    if (phase === undefined) return true
    return isDelivery(phase) && phase.mostlyDoneAtMs + SETTLING_MS <= this.#context.nowMs
  }

  // At rest

  /** A list names the hash. Returns whether it had no due time. */
  seed(hash: ContentHash): boolean {
    const wasAbsent = this.scheduler.dueAt(hash) === undefined
    if (wasAbsent && !this.#resume(hash)) this.scheduler.seedColdStart([hash])
    return wasAbsent
  }

  /** Asks the saved progress too, since the snapshot may not have come to this hash yet. */
  isAnnounced(hash: ContentHash): boolean {
    if (this.scheduler.isAnnounced(hash)) return true
    return this.scheduler.dueAt(hash) === undefined && this.#resume(hash)
  }

  /** Announced, with no failure or delay since then that could have let its records lapse. */
  isSurelyFindable(hash: ContentHash): boolean {
    if (!this.isAnnounced(hash)) return false
    const key = keyOf(hash)
    const flight = this.flights.get(key)
    const lapsesAtMs =
      flight && !isAccepted(flight)
        ? flight.lapsesAtMs
        : this.#tables.health.lapsesAtMs(this.scheduler.dueAt(hash) as number)
    return !this.failing.has(key) && this.#context.nowMs < lapsesAtMs
  }

  /** Takes the hash over from an earlier run, if the records that it sent cannot have lapsed. */
  #resume(hash: ContentHash): boolean {
    const saved = this.#tables.progress.claim(hash)
    if (saved === undefined) return false
    this.scheduler.markAnnounced(hash)
    if (saved === 'atItsPass') this.scheduler.seedColdStart([hash])
    else this.scheduler.scheduleAt(hash, this.#tables.health.eased(saved))
    return true
  }

  // Taking off

  /** Sends a hash ahead of the backlog. Returns false if the queue has no room for it. */
  sendNow(hash: ContentHash): boolean {
    this.isAnnounced(hash)
    const dueAtMs = this.scheduler.dueAt(hash) ?? Infinity
    const key = keyOf(hash)
    if (this.#join(key)) return true
    if (this.urgentCount >= this.#context.settings.maxQueuedEvents) return false
    this.scheduler.scheduleSteady(hash)
    this.urgentCount++
    this.queued.add(this.#newFlight(new Uint8Array(hash), key, true, dueAtMs))
    return true
  }

  /** Makes a hash due, which needs no room in a queue. Returns false if it is on its way. */
  makeDue(hash: ContentHash): boolean {
    const { nowMs } = this.#context
    this.seed(hash)
    if (this.#join(keyOf(hash))) return false
    if ((this.scheduler.dueAt(hash) as number) > nowMs) this.scheduler.scheduleAt(hash, nowMs)
    return true
  }

  /** They keep their order, so the records that expire first are still renewed first. */
  makeAllDue(): void {
    const { longestGapMs } = this.#context.timing
    this.scheduler.shiftDueTimes(-longestGapMs)
    this.#tables.health.broughtForward(longestGapMs)
    this.#tables.progress.rewind(longestGapMs)
  }

  /** Returns how many hashes that brought forward. */
  makeRegionDue(region: Span): number {
    return this.scheduler.bringForward(region, this.#context.timing.intervalMs)
  }

  makeFailingDue(): void {
    for (const { hash } of this.failing.values())
      this.scheduler.scheduleAt(hash, this.#context.nowMs)
  }

  /** Moves a slice of each waiting line on. */
  beginTurn(): void {
    let started = 0
    for (const flight of this.queued) {
      if (started++ === SLICE) break
      this.queued.delete(flight)
      this.#read(flight)
    }
    this.#routesLeftThisTurn = SLICE
    this.#routeWaiting()
  }

  get needsAnotherTurn(): boolean {
    const { queued, lookupQueue } = this
    return (
      queued.size > 0 ||
      lookupQueue.mayScout ||
      lookupQueue.lines.some((line) => lookupQueue.hasRoomFor(line))
    )
  }

  launchDue(backlog: Backlog, room: number): void {
    const dueAtMs = this.scheduler.nextDueAt() as number
    const hashes = this.scheduler.drainCycle(backlog.nextDrain(room))
    backlog.released(hashes.length)
    for (const hash of hashes) this.scheduler.scheduleSteady(hash)
    for (const hash of hashes) {
      const key = keyOf(hash)
      if (!this.#join(key)) this.#read(this.#newFlight(hash, key, false, dueAtMs))
    }
  }

  /**
   * Lets a flight that nobody has accepted yet serve a new request too, and returns whether there
   * is one. A flight that only waits for its last receivers gives way, or the others would miss a
   * turn.
   */
  #join(key: string): boolean {
    const flight = this.flights.get(key)
    if (flight === undefined) return false
    if (flight.phase.name === 'reading') flight.phase.isStale = true
    if (!isAccepted(flight)) return true
    this.#land(flight)
    return false
  }

  #newFlight(hash: ContentHash, key: string, isUrgent: boolean, dueAtMs: number): Flight {
    const lapsesAtMs = this.#tables.health.lapsesAtMs(dueAtMs)
    const flight: Flight = { hash, key, isUrgent, dueAtMs, lapsesAtMs, phase: QUEUED }
    this.flights.set(key, flight)
    return flight
  }

  // Reading

  #read(flight: Flight): void {
    flight.phase = { name: 'reading', startedAtMs: this.#context.nowMs, isStale: false }
    this.#context.actions.push({ type: 'read', flight })
  }

  /** Undefined is a fault, and a fault is not an eviction. */
  onCoverage(flight: Flight, coverage: Coverage | undefined): void {
    const { hash, phase } = flight
    if (phase.name !== 'reading') return
    if (coverage === undefined) {
      this.#land(flight)
    } else if (coverage.some((byte) => byte !== 0)) {
      flight.phase = {
        name: 'routing',
        startedAtMs: phase.startedAtMs,
        record: { hash, coverage },
        tried: [],
        pending: 0,
        accepted: 0,
        unreachable: 0,
        was: 'new',
        mostlyDoneAtMs: Infinity,
      }
      this.#route(flight, flight.phase)
    } else if (phase.isStale) {
      this.#read(flight)
    } else {
      this.evict(hash)
    }
  }

  /** Returns whether there was one. Checked now and then, which spares a timer for each read. */
  failStalledReads(): boolean {
    const longAgoMs = this.#context.nowMs - this.#context.settings.sendTimeoutMs
    const { size } = this.flights
    for (const flight of this.flights.values()) {
      if (flight.phase.name === 'reading' && flight.phase.startedAtMs <= longAgoMs)
        this.#land(flight)
    }
    return this.flights.size < size
  }

  // Routing

  #route(flight: Flight, delivery: Delivery): void {
    delivery.name = 'routing'
    if (!this.#assignKnown(flight, delivery)) this.lookupQueue.add(flight)
  }

  /** One lookup tends to teach the network the receivers of the flights queued behind it. */
  #routeWaiting(): void {
    const { lookupQueue } = this
    for (const line of lookupQueue.lines) {
      for (const flight of line) {
        if (!lookupQueue.hasRoomFor(line)) break
        if (this.#routesLeftThisTurn-- <= 0) return
        const delivery = flight.phase as Delivery
        lookupQueue.delete(flight)
        if (this.#assignKnown(flight, delivery)) continue
        lookupQueue.lookupBegan()
        this.#context.actions.push({ type: 'lookUp', flight, count: this.#wanted(delivery) })
      }
    }
    while (lookupQueue.mayScout && this.#routesLeftThisTurn > 0)
      this.#scout(lookupQueue.takeStretch())
  }

  #scout(stretch: Stretch): void {
    const { settings, timing, actions } = this.#context
    while (stretch.length > 0 && this.#routesLeftThisTurn-- > 0) {
      const flight = stretch.pop() as Flight
      const count = timing.replicas
      if (!this.lookupQueue.lines[1].has(flight) || settings.knownReceivers(flight.hash, count))
        continue
      actions.push({ type: 'lookUp', flight, count, stretch })
      return
    }
    this.lookupQueue.scoutPaused(stretch)
  }

  onFound({ flight, count, stretch }: Lookup, receivers: readonly string[]): void {
    const { lookupQueue } = this
    lookupQueue.isRemembered = Boolean(this.#context.settings.knownReceivers(flight.hash, count))
    if (stretch) {
      lookupQueue.scoutPaused(stretch)
    } else {
      lookupQueue.lookupEnded()
      if (isDelivery(flight.phase)) this.#assign(flight, flight.phase, receivers, count)
    }
    this.#routeWaiting()
  }

  /** Replacements stop at twice the replicas: records any further out would not be found. */
  #wanted({ unreachable }: Delivery): number {
    const { replicas } = this.#context.timing
    return replicas + Math.min(unreachable, replicas)
  }

  #assignKnown(flight: Flight, delivery: Delivery): boolean {
    const wanted = this.#wanted(delivery)
    const receivers = this.#context.settings.knownReceivers(flight.hash, wanted)
    if (receivers) this.#assign(flight, delivery, receivers, wanted)
    return Boolean(receivers)
  }

  #assign(flight: Flight, delivery: Delivery, receivers: readonly string[], asked: number): void {
    const { replicas } = this.#context.timing
    const { sendQueues, connectivity } = this.#tables
    const { tried } = delivery
    const isReplacing = tried.length > 0
    delivery.name = 'sending'
    if (receivers.length > 0) connectivity.isNetworkSmall = receivers.length < replicas
    for (const receiver of receivers) {
      if (tried.length - delivery.unreachable >= replicas) break
      if (isReplacing && tried.includes(receiver)) continue
      tried.push(receiver)
      if (sendQueues.add(receiver, flight)) delivery.pending++
      else delivery.unreachable++
    }
    const isShort = tried.length - delivery.unreachable < replicas
    const mayBeMore = receivers.length >= asked && this.#wanted(delivery) > asked
    if (isShort && mayBeMore) this.#route(flight, delivery)
    else this.#landIfDone(flight, delivery)
  }

  // Sending

  onAnswer(flight: Flight, wasAccepted: boolean): void {
    const delivery = flight.phase
    if (!isDelivery(delivery)) return
    delivery.pending--
    if (wasAccepted && ++delivery.accepted === 1) this.#announced(flight, delivery)
    this.#landIfDone(flight, delivery)
  }

  /** The next closest receiver takes the place of one that failed. */
  onUnreachable(flight: Flight): void {
    const delivery = flight.phase
    if (!isDelivery(delivery)) return
    delivery.pending--
    delivery.unreachable++
    if (delivery.name === 'sending') this.#route(flight, delivery)
  }

  #announced({ hash, key }: Flight, delivery: Delivery): void {
    const wasFailing = this.failing.delete(key)
    if (this.scheduler.isAnnounced(hash)) delivery.was = wasFailing ? 'failing' : 'announced'
    // A retry that was brought forward during this flight is no longer needed.
    if (wasFailing) this.scheduler.scheduleSteady(hash)
    this.scheduler.markAnnounced(hash)
    this.#context.actions.push({ type: 'settle', hash, isHeld: true })
  }

  #landIfDone(flight: Flight, delivery: Delivery): void {
    const { name, pending, accepted, mostlyDoneAtMs } = delivery
    if (pending === 0 && name === 'sending') this.#land(flight)
    else if (accepted >= (pending || 1) && mostlyDoneAtMs === Infinity) {
      delivery.mostlyDoneAtMs = this.#context.nowMs
    }
  }

  /**
   * Makes room by no longer waiting for the last receivers of flights that most accepted long ago.
   * A slow receiver so loses its own records, and holds up no other.
   */
  leaveStragglers(): void {
    const longAgoMs = this.#context.nowMs - this.#context.settings.sendTimeoutMs
    for (const flight of this.flights.values()) {
      if (!isDelivery(flight.phase)) continue
      if (flight.phase.startedAtMs > longAgoMs) return
      if (flight.phase.mostlyDoneAtMs <= longAgoMs) this.#land(flight)
    }
  }

  // Landing

  #land(flight: Flight): void {
    const { connectivity, health, progress } = this.#tables
    const delivery = isDelivery(flight.phase) ? flight.phase : undefined
    this.#end(flight)
    if (delivery?.accepted) {
      this.#context.tally.recordsFailed += delivery.pending
      health.noteReplicas(delivery.accepted)
      // Saved only now, so that a restart repeats a hash that reached just some of its receivers.
      progress.accepted(flight.hash, delivery, this.scheduler.dueAt(flight.hash) as number)
    } else {
      this.#retryLater(flight)
      if (delivery) connectivity.unansweredSince(delivery.startedAtMs)
    }
  }

  #retryLater({ hash, key, lapsesAtMs }: Flight): void {
    const { maxInFlight, maxQueuedEvents } = this.#context.settings
    let failing = this.failing.get(key)
    if (failing === undefined) {
      const isAnnounced = this.scheduler.isAnnounced(hash)
      this.#tables.progress.failed(hash, isAnnounced)
      // Past the bound a hash goes uncounted, and waits the longest backoff.
      const hasRoom = this.failing.size < maxInFlight + maxQueuedEvents
      failing = {
        hash,
        lapsesAtMs: isAnnounced ? lapsesAtMs : -Infinity,
        failures: hasRoom ? 0 : Infinity,
      }
      if (hasRoom) this.failing.set(key, failing)
    }
    this.scheduler.scheduleAt(hash, this.#context.retryAtMs(++failing.failures))
  }

  evict(hash: ContentHash): void {
    this.#tables.progress.forget(hash, this.scheduler.isAnnounced(hash))
    this.scheduler.unschedule(hash)
    const key = keyOf(hash)
    const flight = this.flights.get(key)
    if (flight) this.#end(flight)
    this.failing.delete(key)
    this.#context.actions.push({ type: 'settle', hash, isHeld: false })
  }

  abandonFlights(): void {
    for (const flight of this.flights.values()) this.#end(flight)
  }

  #end(flight: Flight): void {
    const { phase, isUrgent } = flight
    if (phase.name === 'queued') this.queued.delete(flight)
    if (phase.name === 'routing') this.lookupQueue.delete(flight)
    if (isUrgent) this.urgentCount--
    this.flights.delete(flight.key)
    flight.phase = OVER
  }
}

function isAccepted({ phase }: Flight): boolean {
  return isDelivery(phase) && phase.accepted > 0
}

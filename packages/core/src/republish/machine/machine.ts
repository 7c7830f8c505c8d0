import { timeoutError } from '../../common/deadline.js'
import type { ContentHash } from '../ports.js'
import type { FaultSource } from '../reports.js'
import { Audits } from './audit/audits.js'
import { Backlog } from './backlog.js'
import { Connectivity } from './connectivity.js'
import type { Context } from './context.js'
import { Health } from './health.js'
import { Lifecycle } from './lifecycle.js'
import { Progress } from './progress.js'
import type { Action, Event, Half, Send } from './protocol.js'
import { SendQueues } from './send-queues.js'
import { Snapshots } from './snapshots.js'

/** Also the longest that a sleep or a clock step goes unnoticed. */
const UPKEEP_INTERVAL_MS = 30_000
/** How often a full window is searched for stragglers. */
const STRAGGLER_CHECK_MS = 1_000
const FAULT_REPORT_GAP_MS = 1_000

/**
 * All that a Republisher knows in one scope, with no timer, promise or I/O. Give `step` an event,
 * carry out each `nextAction`, and send a `tick` at `deadlineMs`.
 *
 * `Lifecycle` has the life of a hash. The other parts are tables: they call nothing and wake
 * nobody, and one that needs a timer has a deadline for this class to read. `Audits` looks on
 * from outside, and repairs through `Lifecycle` as a caller would.
 */
export class Machine {
  readonly context: Context
  readonly hashes: Lifecycle
  /** Undefined if the network port cannot audit. */
  readonly audits: Audits | undefined
  readonly backlog: Backlog
  readonly connectivity: Connectivity
  readonly health: Health
  readonly sendQueues: SendQueues
  readonly progress: Progress
  readonly snapshots: Snapshots
  #isRunning = false
  /** Something has happened since the last tick. */
  #isStirred = false
  #maySend = false
  #launchAtMs = Infinity
  #upkeepAtMs = Infinity
  #stragglersAtMs = -Infinity
  #wasOverloaded = false
  readonly #faultReportedAtMs = new Map<FaultSource, number>()

  constructor(context: Context, halves: Half[]) {
    this.context = context
    this.backlog = new Backlog(context)
    this.connectivity = new Connectivity(context)
    this.health = new Health(context)
    this.sendQueues = new SendQueues(context)
    this.progress = new Progress(context)
    this.snapshots = new Snapshots(context, halves)
    this.hashes = new Lifecycle(context, this)
    this.audits = context.settings.canAudit ? new Audits(context, this) : undefined
  }

  /** @throws {TypeError | RangeError} For a malformed hash, with nothing changed. */
  step(event: Event, nowMs: number): void {
    this.context.nowMs = nowMs
    this.#handle(event)
    this.#isStirred = event.type !== 'tick'
    this.#reportConnectivity()
  }

  /** Batches are made up only here, so none has a hash that an earlier action's port evicted. */
  nextAction(): Action | undefined {
    const send = this.#maySend ? this.sendQueues.nextSend() : undefined
    this.#maySend = send !== undefined
    return send ?? this.context.actions.shift()
  }

  /** An event asks for a tick, rather than acting at once, so that one turn's work shares batches. */
  get deadlineMs(): number {
    if (!this.#isRunning) return Infinity
    if (this.#isStirred || this.hashes.needsAnotherTurn) return -Infinity
    return Math.min(
      this.#launchAtMs,
      this.#upkeepAtMs,
      this.sendQueues.deadlineMs,
      this.snapshots.deadlineMs,
      this.progress.deadlineMs,
      this.audits?.deadlineMs ?? Infinity,
    )
  }

  #handle(event: Event): void {
    const { hashes, backlog, progress, snapshots } = this
    switch (event.type) {
      case 'start':
        this.#start(event.hasProgress)
        break
      case 'stop':
        this.#stop()
        break
      case 'tick':
        this.#tick()
        break
      case 'added':
        if (!hashes.isAnnounced(event.hash) && !hashes.sendNow(event.hash)) snapshots.overflowed()
        break
      case 'announce':
        this.#announce(event.hash, event.isUrgent)
        break
      case 'refresh':
        this.#send(event.hash, true)
        break
      case 'refreshAll':
        hashes.makeAllDue()
        break
      case 'audit':
        this.audits?.request(event.hash)
        break
      case 'audited':
        this.audits?.answered(event.probe, event.answers)
        break
      case 'evicted':
        hashes.evict(event.hash)
        break
      case 'bulkBegan':
        backlog.hold()
        break
      case 'bulkEnded':
        backlog.letGo()
        break
      case 'listed':
        if (hashes.seed(event.hash)) snapshots.added(event.listing)
        break
      case 'listEnded':
        if (snapshots.ended(event.listing, event.isWhole) === 'start') backlog.letGo()
        break
      case 'read':
        hashes.onCoverage(event.flight, event.coverage)
        break
      case 'found':
        hashes.onFound(event.lookup, event.receivers)
        break
      case 'answered':
        this.#answered(event.send, event.answers)
        break
      case 'unanswered':
        for (const flight of this.sendQueues.failed(event.send, event.error))
          hashes.onUnreachable(flight)
        break
      case 'peerConnected':
        if (this.connectivity.probeSoon()) this.#retryNow()
        break
      case 'peers':
        this.#peersChanged(event.hasPeers)
        break
      case 'loadedCursor':
        progress.loadedCursor(event.cursor)
        break
      case 'loadedHash':
        progress.loadedHash(event.hash, event.dueAtMs)
        break
      case 'loadEnded':
        progress.loadEnded(event.isWhole)
        this.#takeFirstSnapshot()
        break
      case 'saveEnded':
        progress.saveEnded(event.isWhole)
        // While there are ticks the next write waits for one, so a quick store stalls no event loop.
        if (!this.#isRunning) this.#saveIfDue()
        break
      case 'fault':
        this.#reportFault(event.source, event.error)
        break
    }
  }

  #start(hasProgress: boolean): void {
    this.#isRunning = true
    this.#upkeepAtMs = this.context.nowMs + UPKEEP_INTERVAL_MS
    if (hasProgress) this.progress.load()
    else this.#takeFirstSnapshot()
  }

  #takeFirstSnapshot(): void {
    if (this.snapshots.start()) this.backlog.hold()
  }

  #stop(): void {
    this.#isRunning = false
    this.#maySend = false
    // Before the flights go, since they hold the cursor back.
    this.progress.close(this.#unservedSinceMs())
    this.hashes.abandonFlights()
    this.#saveIfDue()
  }

  #tick(): void {
    if (this.context.nowMs >= this.#upkeepAtMs) this.#keepUp()
    this.snapshots.tick()
    this.progress.tick()
    this.#saveIfDue()
    this.audits?.tick()
    this.hashes.beginTurn()
    this.#launchAtMs = this.#launchDue()
    this.sendQueues.tick()
    this.#maySend = true
  }

  /** Returns when to look again. */
  #launchDue(): number {
    const { hashes, backlog, connectivity } = this
    const { nowMs, settings } = this.context
    const { maxInFlight, maxQueuedEvents, batchSize } = settings
    const dueCount = (): number => hashes.flights.size - hashes.urgentCount
    const isFull = dueCount() >= maxInFlight || hashes.urgentCount >= maxQueuedEvents
    if (isFull && nowMs >= this.#stragglersAtMs) {
      this.#stragglersAtMs = nowMs + STRAGGLER_CHECK_MS
      hashes.leaveStragglers()
    }
    const pacedAtMs = backlog.readyAtMs(hashes.scheduler.nextDueAt() ?? Infinity)
    const readyAtMs = Math.max(pacedAtMs, connectivity.probeAtMs)
    if (readyAtMs > nowMs) return readyAtMs
    const room = Math.min(maxInFlight, connectivity.isOutage ? batchSize : Infinity) - dueCount()
    if (room <= 0) return nowMs + STRAGGLER_CHECK_MS
    if (connectivity.isOutage) connectivity.probed()
    hashes.launchDue(backlog, room)
    return nowMs
  }

  #keepUp(): void {
    const { context } = this
    context.actions.push({ type: 'askForPeers' })
    this.#upkeepAtMs = context.nowMs + UPKEEP_INTERVAL_MS
    this.sendQueues.forgetIdle()
    this.progress.saveNow()
    if (this.hashes.failStalledReads()) {
      const error = timeoutError('Reading a coverage', context.settings.sendTimeoutMs)
      this.#reportFault('coverage', error)
    }
    if (this.health.lostAtMs !== undefined && this.hashes.failing.size === 0) {
      this.health.servedUntil(this.hashes.unserved().dueAtMs)
    }
    const rates = this.health.rates(this.hashes.scheduler.size, this.sendQueues.countReceivers())
    const isOverloaded = rates.demandPerSecond > rates.allowedPerSecond
    if (isOverloaded && !this.#wasOverloaded) context.report({ type: 'overloaded', ...rates })
    this.#wasOverloaded = isOverloaded
  }

  #announce(hash: ContentHash, isUrgent: boolean): void {
    const isSure = this.hashes.isSurelyFindable(hash) && !(isUrgent && this.audits?.hasLoss)
    if (!isSure) this.#send(hash, isUrgent)
    else this.context.actions.push({ type: 'settle', hash, isHeld: true })
  }

  /** Ahead of the backlog if there is room, or else with it: in its order, but outside its pace. */
  #send(hash: ContentHash, isUrgent: boolean): void {
    if (isUrgent && this.hashes.sendNow(hash)) return
    if (this.hashes.makeDue(hash)) this.backlog.exemptOne()
  }

  #answered(send: Send, answers: readonly boolean[]): void {
    if (this.connectivity.reached()) this.#retryNow()
    let accepted = 0
    for (let index = 0; index < answers.length; index++) {
      if (answers[index] === true) accepted++
      this.hashes.onAnswer(send.flights[index], answers[index] === true)
    }
    this.sendQueues.answered(send, accepted)
  }

  #peersChanged(hasPeers: boolean): void {
    if (this.connectivity.peersChanged(hasPeers)) {
      this.hashes.makeAllDue()
      this.health.lostAtMs = this.context.nowMs
    }
    if (hasPeers && this.connectivity.probeSoon()) this.#retryNow()
  }

  #retryNow(): void {
    this.hashes.makeFailingDue()
    this.sendQueues.endRests()
  }

  #saveIfDue(): void {
    if (this.progress.isSaveDue) this.progress.save(this.#unservedSinceMs())
  }

  /** Undefined while some held hashes may have no due time. */
  #unservedSinceMs(): number | undefined {
    return this.snapshots.isComplete ? this.hashes.unserved().dueAtMs : undefined
  }

  #reportConnectivity(): void {
    const { connectivity, context } = this
    // With no hash left to probe with, nothing could ever end the outage.
    if (this.hashes.failing.size === 0) connectivity.endOutage()
    const isOffline = connectivity.isOutage || !connectivity.hasPeers
    if (isOffline === context.tally.isOffline || !this.#isRunning) return
    context.tally.isOffline = isOffline
    context.report({ type: isOffline ? 'offline' : 'online' })
  }

  /** A broken port fails for every hash, so each source is reported at most once a second. */
  #reportFault(source: FaultSource, error: unknown): void {
    const { nowMs } = this.context
    if (nowMs - (this.#faultReportedAtMs.get(source) ?? -Infinity) < FAULT_REPORT_GAP_MS) return
    this.#faultReportedAtMs.set(source, nowMs)
    this.context.report({ type: 'fault', source, error })
  }
}

import type { RepublisherStatus } from '../reports.js'
import type { Backlog } from './backlog.js'
import type { Context } from './context.js'
import type { Flights } from './flights.js'
import type { Retries } from './retries.js'
import type { Seeder } from './seeder.js'

const REPLICA_SAMPLE = 1024

interface Parts {
  backlog: Backlog
  flights: Flights
  retries: Retries
  seeder: Seeder
}

/** Works out whether content is findable and the node is keeping up. */
export class Health {
  readonly #context: Context
  readonly #parts: Parts
  readonly #recentReplicas: number[] = []
  #landed = 0
  #wasOverloaded = false

  constructor(context: Context, parts: Parts) {
    this.#context = context
    this.#parts = parts
  }

  noteReplicas(count: number): void {
    this.#recentReplicas[this.#landed++ % REPLICA_SAMPLE] = count
  }

  /** The earliest due time that has not been served. */
  waitingSinceMs(): number {
    const nextDueAtMs = this.#context.scheduler.nextDueAt() ?? Infinity
    return Math.min(nextDueAtMs, this.#parts.flights.earliest('dueAtMs'))
  }

  reportOverload(): void {
    const rates = this.#rates(this.#parts.flights.sender.countReceivers())
    const isOverloaded = rates.demandPerSecond > rates.allowedPerSecond
    if (isOverloaded && !this.#wasOverloaded) this.#context.report({ type: 'overloaded', ...rates })
    this.#wasOverloaded = isOverloaded
  }

  status(): RepublisherStatus {
    const { scheduler, timers, timing, settings, slackMs } = this.#context
    const { backlog, flights, retries, seeder } = this.#parts
    const nowMs = timers.now()
    const receivers = flights.sender.countReceivers()
    const rates = this.#rates(receivers)
    const announced = scheduler.announcedCount
    const lateMs = nowMs - Math.min(this.waitingSinceMs(), retries.failingSinceMs)
    const nextDueAtMs = scheduler.nextDueAt()
    let overdue = 0
    for (const dueAtMs of scheduler.dueTimes()) if (dueAtMs <= nowMs) overdue++
    const replicas = new Array<number>(timing.replicas + 1).fill(0)
    for (const count of this.#recentReplicas) replicas[count]++
    return {
      findable: seeder.isComplete && announced === scheduler.size && lateMs < slackMs,
      keepingUp:
        !retries.isOffline &&
        rates.demandPerSecond <= rates.allowedPerSecond &&
        nowMs - Math.min(backlog.behindSinceMs, flights.earliest('startedAtMs')) < slackMs / 2,
      seeding: !seeder.isComplete,
      offline: retries.isOffline,
      held: scheduler.size,
      announced,
      overdue,
      inFlight: flights.size,
      failing: retries.size,
      receivers,
      replicas,
      recordsAccepted: flights.sender.recordsAccepted,
      recordsFailed: flights.sender.recordsFailed,
      ...rates,
      intervalMs: timing.intervalMs,
      nextDueAtMs: nextDueAtMs === undefined ? undefined : timers.toWallMs(nextDueAtMs),
      sweepPosition: timing.positionAt?.(nowMs, settings.random),
    }
  }

  forecast(buckets: number): number[] {
    const { scheduler, timers, timing } = this.#context
    const nowMs = timers.now()
    const counts = new Array<number>(buckets).fill(0)
    for (const dueAtMs of scheduler.dueTimes()) {
      const bucket = Math.floor(((dueAtMs - nowMs) / timing.intervalMs) * buckets)
      if (bucket < buckets) counts[Math.max(0, bucket)]++
    }
    return counts
  }

  #rates(receivers: number): { demandPerSecond: number; allowedPerSecond: number } {
    const { scheduler, timing } = this.#context
    const { receiverRate, replicas, catchUpPerSecond } = timing
    // With no more receivers than replicas, each of them gets every hash.
    const receiversAllow =
      receiverRate === 'unlimited' || receivers === 0
        ? Infinity
        : receiverRate.recordsPerSecond * Math.max(1, receivers / replicas)
    return {
      demandPerSecond: (scheduler.size / timing.intervalMs) * 1000,
      allowedPerSecond: Math.min(catchUpPerSecond, receiversAllow),
    }
  }
}

import type { ContentHash } from '../ports.js'
import type { HashStatus, RepublisherStatus } from '../reports.js'
import { keyOf } from './flight.js'
import type { Machine } from './machine.js'

// Views of a machine, in its own time. They change nothing that it does.

export function statusOf(machine: Machine, nowMs: number): RepublisherStatus {
  const { hashes, health, snapshots, connectivity } = machine
  const { timing, settings, tally, slackMs } = machine.context
  const { scheduler, failing } = hashes
  const receivers = machine.sendQueues.countReceivers()
  const rates = health.rates(scheduler.size, receivers)
  const waiting = hashes.unserved()
  const nextDueAtMs = scheduler.nextDueAt()
  const offline = connectivity.isOutage || !connectivity.hasPeers

  const audit = machine.audits?.status

  const overdue = (nextDueAtMs ?? Infinity) > nowMs ? 0 : scheduler.dueCounts.dueBy(nowMs)
  let withoutRecord = 0
  for (const { lapsesAtMs } of failing.values()) if (nowMs >= lapsesAtMs) withoutRecord++
  const sample = new Int32Array(health.recentReplicas).sort()
  const replicas = new Array<number>(timing.replicas + 1).fill(0)
  for (const count of sample) replicas[count]++
  replicas[0] = withoutRecord

  return {
    findable:
      snapshots.isComplete &&
      connectivity.hasPeers &&
      audit?.verdict !== 'missing' &&
      scheduler.announcedCount === scheduler.size &&
      withoutRecord === 0 &&
      nowMs < Math.min(waiting.lapsesAtMs, health.lapsesAtMs(nextDueAtMs ?? Infinity)) &&
      (health.lostAtMs === undefined || (waiting.dueAtMs > health.lostAtMs && failing.size === 0)),
    keepingUp:
      !offline &&
      rates.demandPerSecond <= rates.allowedPerSecond &&
      nowMs - Math.min(machine.backlog.behindSinceMs, waiting.startedAtMs) < slackMs / 2,
    seeding: !snapshots.isComplete,
    offline,
    held: scheduler.size,
    announced: scheduler.announcedCount,
    overdue,
    inFlight: hashes.flights.size,
    failing: failing.size,
    receivers,
    replicas,
    medianReplicas: sample.at((sample.length - 1) >> 1),
    recordsAccepted: tally.recordsAccepted,
    recordsFailed: tally.recordsFailed,
    ...rates,
    intervalMs: timing.intervalMs,
    nextDueAtMs,
    sweepPosition: timing.positionAt?.(nowMs, settings.random),
    audit,
  }
}

export function hashStatusOf({ hashes }: Machine, hash: ContentHash): HashStatus | undefined {
  const dueAtMs = hashes.scheduler.dueAt(hash)
  if (dueAtMs === undefined) return undefined
  const key = keyOf(hash)
  return {
    announced: hashes.scheduler.isAnnounced(hash),
    inFlight: hashes.flights.has(key),
    dueAtMs,
    failures: hashes.failing.get(key)?.failures ?? 0,
  }
}

export function forecastOf({ hashes, context }: Machine, slices: number, nowMs: number): number[] {
  return hashes.scheduler.dueCounts.forecast(nowMs, context.timing.intervalMs, slices)
}

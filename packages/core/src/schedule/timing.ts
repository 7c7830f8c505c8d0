import { requireCount, requireInRange } from '../common/options.js'

/** A digest or a multihash, of 1 to 128 bytes. */
export type ContentHash = Uint8Array

/** Every accepted hash that came due before `atMs`, when a sweep stood at `position`, is done. */
export interface Cursor {
  /** From 0 up to 1. */
  position: number
  atMs: number
}

/** Chooses due times, in wall-clock milliseconds. */
export interface Timing {
  /** For a hash that has just been announced. */
  steady(hash: ContentHash, nowMs: number, random: () => number): number
  /** For a hash found in a snapshot. `announced` is the scheduler's mark for it. */
  coldStart(hash: ContentHash, nowMs: number, random: () => number, announced: boolean): number
}

/** A token bucket for each receiver. */
export interface ReceiverRate {
  recordsPerSecond: number
  burst: number
}

/** The settings that jitter and sweep have in common. */
export interface TimingOptions {
  /** The mean time between two announcements of a hash. Jitter: 40 min. Sweep: 22 h. */
  intervalMs?: number
  /** How long receivers keep a record. Jitter: 1.5 intervals. Sweep: 48 h. */
  recordLifetimeMs?: number
  /** How many receivers get each record. Jitter: 23. Sweep: 20. */
  replicas?: number
  /** How early a hash may go to fill a batch. Jitter: 1/8 of the interval. Sweep: 1/50, at most. */
  lookaheadMs?: number
  /** The look-ahead stops when a receiver has this many records. Jitter: 32. Sweep: 256. */
  lookaheadRecords?: number
  /** The look-ahead is off for this long after it was used. Default: 2 s. */
  lookaheadRestMs?: number
  /** The pace at which overdue hashes go out. Default: 1,000. */
  catchUpPerSecond?: number
  /** Jitter: 20 records a second, in bursts of 40. Sweep: `'unlimited'`. */
  receiverRate?: ReceiverRate | 'unlimited'
}

/** A timing with the figures that a `Republisher` needs. See `jitterTiming` and `sweepTiming`. */
export interface RepublishTiming extends Timing, Readonly<Required<TimingOptions>> {
  /** No steady due time is further away than this. */
  readonly longestGapMs: number
  /** Where a sweep's cursor stands at a time. */
  positionAt?(atMs: number, random: () => number): number
  /** Makes a sweep go on from a saved cursor. */
  resume?(cursor: Cursor): void
}

/** Refuses figures that are out of range, or that would let records lapse. */
export function checkTiming(timing: RepublishTiming): RepublishTiming {
  requireInRange('intervalMs', timing.intervalMs, 1)
  requireInRange('recordLifetimeMs', timing.recordLifetimeMs, 1)
  requireCount('replicas', timing.replicas)
  requireInRange('lookaheadMs', timing.lookaheadMs, 0)
  requireCount('lookaheadRecords', timing.lookaheadRecords)
  requireInRange('lookaheadRestMs', timing.lookaheadRestMs, 0)
  requireInRange('catchUpPerSecond', timing.catchUpPerSecond, 0.001)
  if (timing.receiverRate !== 'unlimited') {
    requireInRange('receiverRate.recordsPerSecond', timing.receiverRate?.recordsPerSecond, 0.001)
    requireCount('receiverRate.burst', timing.receiverRate.burst)
  }
  if (!(timing.longestGapMs < timing.recordLifetimeMs)) {
    throw new RangeError(
      `Records would lapse: with intervalMs ${timing.intervalMs} a hash may wait ` +
        `${Math.round(timing.longestGapMs)} ms, but recordLifetimeMs is ${timing.recordLifetimeMs}`,
    )
  }
  return timing
}

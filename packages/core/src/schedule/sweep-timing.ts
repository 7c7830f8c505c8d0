import { requireFunction, requireInRange, withDefaults } from '../common/options.js'
import type { ContentHash, Cursor, RepublishTiming, TimingOptions } from './timing.js'
import { checkTiming } from './timing.js'

const HOUR_MS = 3_600_000

export interface SweepOptions extends TimingOptions {
  /** Where a hash lies in the keyspace, from 0 up to 1. */
  position(hash: ContentHash): number
}

/**
 * Makes a hash due when a cursor that circles the keyspace passes it, so that neighbours go out
 * together and share their lookups and connections. For large DHTs. The result holds the cursor:
 * give each scheduler its own.
 *
 * @example sweepTiming({ position: kademliaPosition })
 * @throws {RangeError} For a figure out of range, or one that would let records lapse.
 */
export function sweepTiming(options: SweepOptions): RepublishTiming {
  const { intervalMs = 22 * HOUR_MS } = options
  requireInRange('intervalMs', intervalMs, 1)
  const { position, ...settings } = withDefaults<Required<SweepOptions>>(
    {
      position: options.position,
      intervalMs,
      recordLifetimeMs: 48 * HOUR_MS,
      replicas: 20,
      lookaheadMs: intervalMs / 50,
      lookaheadRecords: 256,
      lookaheadRestMs: 2_000,
      catchUpPerSecond: 1_000,
      receiverRate: 'unlimited',
    },
    options,
  )
  const { lookaheadMs } = settings
  requireFunction('position', position)
  requireInRange('lookaheadMs', lookaheadMs, 0, intervalMs / 50)

  let anchor: Cursor | undefined
  let confirmedUntilMs = -Infinity

  function anchorAt(nowMs: number, random: () => number): Cursor {
    anchor ??= { position: random(), atMs: nowMs }
    return anchor
  }

  function firstPassAfter(hash: ContentHash, afterMs: number, start: Cursor): number {
    const somePassMs = start.atMs + (position(hash) - start.position) * intervalMs
    return somePassMs + (Math.floor((afterMs - somePassMs) / intervalMs) + 1) * intervalMs
  }

  return checkTiming({
    ...settings,
    longestGapMs: intervalMs + lookaheadMs,
    steady: (hash, nowMs, random) =>
      firstPassAfter(hash, nowMs + lookaheadMs, anchorAt(nowMs, random)),
    // A hash that missed its pass is due at that pass, in the past. The backlog then sorts itself
    // into keyspace order without anyone knowing its size, and the Republisher paces it.
    coldStart(hash, nowMs, random, announced) {
      const doneUntilMs = announced ? Math.min(confirmedUntilMs, nowMs + lookaheadMs) : -Infinity
      const afterMs = Math.max(doneUntilMs, nowMs - intervalMs)
      return firstPassAfter(hash, afterMs, anchorAt(nowMs, random))
    },
    positionAt(atMs, random) {
      const start = anchorAt(atMs, random)
      const turns = start.position + (atMs - start.atMs) / intervalMs
      return (turns - Math.floor(turns)) % 1
    },
    resume(cursor) {
      anchor = { ...cursor }
      confirmedUntilMs = cursor.atMs
    },
  })
}

import { requireInRange, withDefaults } from '../common/options.js'
import type { RepublishTiming, TimingOptions } from './timing.js'
import { checkTiming } from './timing.js'

export interface JitterOptions extends TimingOptions {
  /** Steady due times fall up to this far either side of the interval. Default: a quarter of it. */
  spreadMs?: number
  /** Cold-start due times fall between now and this. Default: one interval. */
  coldStartMs?: number
}

/**
 * Gives each hash its own random due time, drawn anew each cycle. For networks where a node knows
 * most peers. The windows scale with `intervalMs`.
 *
 * @example jitterTiming({ intervalMs: 10 * 60_000, recordLifetimeMs: 20 * 60_000 })
 * @throws {RangeError} For a figure out of range, or one that would let records lapse.
 */
export function jitterTiming(options: JitterOptions = {}): RepublishTiming {
  const { intervalMs = 40 * 60_000 } = options
  requireInRange('intervalMs', intervalMs, 1)
  const { spreadMs, coldStartMs, ...settings } = withDefaults<Required<JitterOptions>>(
    {
      intervalMs,
      spreadMs: intervalMs / 4,
      coldStartMs: intervalMs,
      recordLifetimeMs: intervalMs * 1.5,
      replicas: 23,
      lookaheadMs: intervalMs / 8,
      lookaheadRecords: 32,
      lookaheadRestMs: 2_000,
      catchUpPerSecond: 1_000,
      receiverRate: { recordsPerSecond: 20, burst: 40 },
    },
    options,
  )
  const shortestGapMs = intervalMs - spreadMs
  requireInRange('spreadMs', spreadMs, 0, intervalMs)
  requireInRange('coldStartMs', coldStartMs, 0)
  requireInRange('lookaheadMs', settings.lookaheadMs, 0, shortestGapMs)
  return checkTiming({
    ...settings,
    longestGapMs: intervalMs + spreadMs,
    steady: (_hash, nowMs, random) => nowMs + shortestGapMs + random() * 2 * spreadMs,
    coldStart: (_hash, nowMs, random) => nowMs + random() * coldStartMs,
  })
}

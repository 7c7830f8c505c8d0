import type { RepublishTiming } from './timing.js'

/** `setTimeout` fires at once for a longer delay. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1

/** Lays `options` over `defaults`. An undefined option is an omitted one; an unknown one throws. */
export function withDefaults<Settings extends object>(
  defaults: Settings,
  options: Partial<Settings>,
): Settings {
  const given = Object.entries(options).filter(([, value]) => value !== undefined)
  for (const [name] of given) {
    if (!Object.hasOwn(defaults, name)) throw new TypeError(`Unknown setting: ${name}`)
  }
  return { ...defaults, ...Object.fromEntries(given) }
}

export function requireInRange(name: string, value: unknown, least: number, most = Infinity): void {
  if (typeof value !== 'number') throw new TypeError(`${name} must be a number`)
  if (!Number.isFinite(value) || value < least || value > most) {
    const range = most === Infinity ? `at least ${least}` : `from ${least} to ${most}`
    throw new RangeError(`${name} must be a finite number, ${range}; got ${value}`)
  }
}

export function requireCount(name: string, value: unknown): void {
  requireInRange(name, value, 1)
  if (!Number.isInteger(value)) throw new RangeError(`${name} must be a whole number; got ${value}`)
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

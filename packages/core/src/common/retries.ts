// How a failed message is tried again, by an Outbox's sender and by a consumer alike.
import { requireCount, requireDelay, withDefaults } from './options.js'

/** Throw it to declare that no further try can succeed. The message is then dead at once. */
export class PermanentError extends Error {
  override name = 'PermanentError'
}

/** By name, so that it holds for an error from another copy of this package. */
export function isPermanent(error: unknown): boolean {
  return error instanceof PermanentError || Object(error).name === 'PermanentError'
}

/** The wait doubles with each failure, and a random part of up to half is taken off it. */
export interface Backoff {
  /** After the first failure. Default: 200. */
  firstMs: number
  /** The cap. Default: 30 seconds, or `firstMs` if that is longer. */
  maxMs: number
}

export function readBackoff(given: Partial<Backoff> = {}): Backoff {
  const defaults = { firstMs: 200, maxMs: Math.max(30_000, Number(given?.firstMs) || 0) }
  const backoff = withDefaults(defaults, given)
  requireDelay('backoff.firstMs', backoff.firstMs)
  requireDelay('backoff.maxMs', backoff.maxMs)
  return backoff
}

/** `failures` counts from 1, and `random` is from 0 to 1. */
export function backoffMs({ firstMs, maxMs }: Backoff, failures: number, random: number): number {
  return Math.min(maxMs, firstMs * 2 ** (failures - 1)) * (1 - random / 2)
}

export function requireMaxAttempts(value: unknown): void {
  if (value !== Infinity) requireCount('maxAttempts', value)
}

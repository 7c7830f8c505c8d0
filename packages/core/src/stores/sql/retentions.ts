// An id that is live at any moment while a retention is its namespace's lives at least that long.
// A row holds only what its own consumer knew, so the namespace lists the retentions that it has had.
// A raise then rewrites no row, and covers what consumers with the old setting go on storing.

/** Times are Unix milliseconds. */
export interface RetentionPeriod {
  /** Null for the first, under which every id was given its full life. */
  since: number | null
  /** Null for the present one. */
  until: number | null
  /** Null for no expiry. */
  ms: number | null
}

/**
 * The periods once `retentionMs` is in force. Those that can keep no row any longer are left out.
 * `earliestMs` is at most the least `kept_until` of the namespace's rows.
 */
export function withRetention(
  periods: RetentionPeriod[],
  retentionMs: number,
  nowMs: number,
  earliestMs = -Infinity,
): RetentionPeriod[] {
  const ms = retentionMs === Infinity ? null : retentionMs
  if (periods.length === 0) return [{ since: null, until: null, ms }]
  if (periods.at(-1)?.ms === ms) return periods
  const closed = periods
    .map((period) => ({ ...period, until: period.until ?? nowMs }))
    .filter(({ since, until, ms }) => since !== null && until + (ms ?? Infinity) > earliestMs)
  return [...closed, { since: nowMs, until: null, ms }]
}

/** When a row expires. PostgreSQL has the same rule as `softstate_expiry`. */
export function expiryOf(
  periods: RetentionPeriod[],
  seenAtMs: number,
  keptUntilMs: number,
): number {
  let expiryMs = keptUntilMs
  for (const { since, until, ms } of periods) {
    if (since === null || expiryMs <= since || seenAtMs > (until ?? Infinity)) continue
    expiryMs = Math.max(expiryMs, seenAtMs + (ms ?? Infinity))
  }
  return expiryMs
}

import { type Command, InvalidArgumentError } from 'commander'
import parse from 'parse-duration'

const HOUR_MS = 3_600_000
const DAY_MS = 24 * HOUR_MS

/** Milliseconds. A unit is required, since a bare `30` could mean anything. */
export function parseDuration(text: string): number {
  const parts = text.match(/\d+(\.\d+)? ?[a-z]+ ?/gi) ?? []
  // The parser passes over what it does not know, which would read `1h30x` as one hour.
  const isWhole = parts.join('') === text && parts.every((part) => parse(part) !== null)
  const durationMs = isWhole ? parse(text) : null
  if (durationMs === null || durationMs < 1) {
    throw new InvalidArgumentError('Give a positive duration with a unit, such as 90s, 40m or 22h.')
  }
  refuseMinutesOrMonths(parts)
  return durationMs
}

/** `m` is a minute, unless a capital or its neighbours suggest a month: `1M`, `1y6m`, `1m15d`. */
function refuseMinutesOrMonths(parts: string[]): void {
  const unitsMs = parts.map((part) => parse(part.replace(/^[\d.]+/, '1')) as number)
  for (const [at, part] of parts.entries()) {
    if (!/[\d ]m ?$/i.test(part)) continue
    const [before, after] = [unitsMs[at - 1], unitsMs[at + 1]]
    const isClockTime = before === HOUR_MS || after === 1000
    if (isClockTime || !(part.includes('M') || before > 7 * DAY_MS || after >= DAY_MS)) continue
    const spelled = (unit: string): string => parts.with(at, part.replace(/m/i, unit)).join('')
    throw new InvalidArgumentError(
      `It can be read in two ways: write ${spelled('min')} for minutes, or ${spelled('mo')} for months.`,
    )
  }
}

export function parseCount(text: string): number {
  const count = Number(text)
  // Where a point groups thousands, `100.000` does not mean a hundred.
  if (!Number.isSafeInteger(count) || count < 1 || /\.\d{3}$/.test(text)) {
    throw new InvalidArgumentError('Give a whole number of 1 or more, without separators.')
  }
  return count
}

/** The parser would keep the last value without a word. A flag that collects a list is exempt. */
export function refuseConflictingRepeats(command: Command): void {
  const earlier = new Map<string, unknown>()
  for (const option of command.options) {
    const name = option.attributeName()
    // Runs after the parser's own listener, so `60s` and `1m` agree.
    command.on(`option:${option.name()}`, () => {
      const value = command.getOptionValue(name)
      if (earlier.has(name) && earlier.get(name) !== value && !Array.isArray(value)) {
        // Without the values, which may hold a password.
        command.error(`error: ${option.long} was given twice, with different values. Give one.`)
      }
      earlier.set(name, value)
    })
  }
  for (const subcommand of command.commands) refuseConflictingRepeats(subcommand)
}

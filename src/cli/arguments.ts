import { InvalidArgumentError } from 'commander'
import parse from 'parse-duration'

/** Milliseconds. A unit is required, since a bare `30` could mean anything. */
export function parseDuration(text: string): number {
  const parts = text.match(/\d+(\.\d+)? ?[a-z]+ ?/gi) ?? []
  // The parser passes over what it does not know, which would read `1h30x` as one hour.
  const isWhole = parts.join('') === text && parts.every((part) => parse(part) !== null)
  const durationMs = isWhole ? parse(text) : null
  if (durationMs === null || durationMs < 1) {
    throw new InvalidArgumentError('Give a positive duration with a unit, such as 90s, 40m or 22h.')
  }
  return durationMs
}

export function parseCount(text: string): number {
  const count = Number(text)
  if (!Number.isSafeInteger(count) || count < 1) {
    throw new InvalidArgumentError('Give a whole number of 1 or more.')
  }
  return count
}

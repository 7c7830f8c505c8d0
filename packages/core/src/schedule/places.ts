import type { ContentHash } from './timing.js'

// A hash's place is where in the interval its due time falls, from 0 up to 1. Under a sweep that is
// its position in the keyspace, turned by a fixed angle, so a region can be found with no hashing.

/** A stretch of places, which may run through 0. */
export interface Span {
  start: number
  width: number
}

export interface PlaceSearch {
  intervalMs: number
  dueAfterMs: number
  from: number
  direction: 1 | -1
  /** It must not use the scheduler. */
  admit(hash: ContentHash): boolean
}

export function around(turns: number): number {
  return turns - Math.floor(turns)
}

export function isWithin(place: number, { start, width }: Span): boolean {
  return around(place - start) < width
}

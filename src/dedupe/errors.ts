import { count, size } from '../runtime/words.js'

/** A line has no id, and such lines are to stop the run. */
export class InvalidLineError extends Error {
  override name = 'InvalidLineError'
}

/** No cap was given, and to go on would mean forgetting an id. */
export class TooManyIdsError extends Error {
  override name = 'TooManyIdsError'
}

export function outOfRoom(ids: number, maxMemoryBytes: number): TooManyIdsError {
  return new TooManyIdsError(
    `There is no room for more than ${count(ids)} ids in the ${size(maxMemoryBytes)} of memory that they may take`,
  )
}

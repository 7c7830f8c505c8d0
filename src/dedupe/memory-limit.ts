import { totalmem } from 'node:os'
import { count, size } from '../runtime/words.js'
import { TooManyIdsError } from './errors.js'

/** Half, since a table that grows holds its old arrays and its new ones for a moment. */
export function defaultMaxMemoryBytes(): number {
  return Math.floor(Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2)
}

export function outOfRoom(ids: number, maxMemoryBytes: number): TooManyIdsError {
  return new TooManyIdsError(
    `There is no room for more than ${count(ids)} ids in the ${size(maxMemoryBytes)} of memory that they may take`,
  )
}

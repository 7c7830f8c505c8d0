/** A line has no id, and such lines are to stop the run. */
export class InvalidLineError extends Error {
  override name = 'InvalidLineError'
}

/** No cap was given, and to go on would mean forgetting an id. */
export class TooManyIdsError extends Error {
  override name = 'TooManyIdsError'
}

/** The options ask for something that cannot be done. Nothing was read or written. */
export class InvalidOptionsError extends Error {
  override name = 'InvalidOptionsError'
}

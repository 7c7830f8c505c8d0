import { withoutSecrets } from './secret.js'

type Wording = (nameOf: (option: string) => string) => string

/** An option is wrong. The command words the same error with its flags for the options' names. */
export class InvalidOptionsError extends Error {
  override name = 'InvalidOptionsError'
  readonly reword: Wording

  constructor(wording: Wording | string, options?: ErrorOptions) {
    // It may quote an address as it was given.
    const reword: Wording = (nameOf) =>
      withoutSecrets(typeof wording === 'string' ? wording : wording(nameOf))
    super(
      reword((option) => option),
      options,
    )
    this.reword = reword
  }
}

/** From JavaScript or an environment variable, a lone string or `'false'` would pass for another value. */
export function requireShapes(
  lists: Record<string, unknown>,
  switches: Record<string, unknown> = {},
): void {
  for (const [name, list = []] of Object.entries(lists)) {
    const isList = Array.isArray(list) && list.every((item) => typeof item === 'string')
    if (!isList) throw new TypeError(`${name} must be an array of strings`)
  }
  for (const [name, value = false] of Object.entries(switches)) {
    if (typeof value !== 'boolean') throw new TypeError(`${name} must be true or false`)
  }
}

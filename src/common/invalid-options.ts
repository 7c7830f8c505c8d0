type Wording = (nameOf: (option: string) => string) => string

/** An option is wrong. The command words the same error with its flags for the options' names. */
export class InvalidOptionsError extends Error {
  override name = 'InvalidOptionsError'
  readonly reword: Wording

  constructor(wording: Wording | string, options?: ErrorOptions) {
    const reword = typeof wording === 'string' ? () => wording : wording
    super(
      reword((option) => option),
      options,
    )
    this.reword = reword
  }
}

import fc from 'fast-check'

/** One of the samples, with a few bytes changed, put in or taken out. */
export const mutationsOf = (samples) =>
  fc
    .tuple(
      fc.constantFrom(...samples),
      fc.array(fc.tuple(fc.nat(), fc.nat(3), fc.uint8Array({ maxLength: 3 })), { maxLength: 4 }),
    )
    .map(([sample, edits]) => {
      const bytes = [...sample]
      for (const [at, cut, added] of edits) bytes.splice(at % (bytes.length + 1), cut, ...added)
      return Buffer.from(bytes)
    })

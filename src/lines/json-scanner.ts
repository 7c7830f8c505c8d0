// Only the class is exported: V8 does not fold an exported constant, which slows the scan.
const TAB = 0x09
const RETURN = 0x0d
const SPACE = 0x20
const QUOTE = 0x22
const PLUS = 0x2b
const COMMA = 0x2c
const MINUS = 0x2d
const POINT = 0x2e
const ZERO = 0x30
const NINE = 0x39
const COLON = 0x3a
const OPEN_ARRAY = 0x5b
const BACKSLASH = 0x5c
const CLOSE_ARRAY = 0x5d
const LETTER_E = 0x65
const LETTER_U = 0x75
const OPEN_OBJECT = 0x7b
const CLOSE_OBJECT = 0x7d
const LOWER_CASE_BIT = 0x20

const LITERALS = ['true', 'false', 'null'].map((word) => Buffer.from(word))
const IS_ESCAPE = byteSet(/["\\/bfnrt]/)
const IS_HEX = byteSet(/[\da-f]/i)
const IS_PLAIN_TEXT = byteSet(/[ !#-[\]-\xff]/)
/** `\u0041` for one unit of a name. */
const MAX_BYTES_A_UNIT = 6

const ABSENT = -1

/** A field or array element on the way to a wanted value. The paths share their common start. */
class Step {
  readonly name: string
  /** As `JSON.stringify` writes it, with its quotes. */
  readonly written: Buffer
  /** The array element that the name stands for, if any. */
  readonly index: number
  readonly next: Step[] = []
  /** The numbers of the paths that pass through here, or end here. */
  readonly paths: number[] = []
  endingPath = ABSENT

  constructor(name: string) {
    this.name = name
    this.written = Buffer.from(JSON.stringify(name))
    this.index = /^(0|[1-9]\d*)$/.test(name) ? Number(name) : ABSENT
  }
}

/**
 * Checks a line of JSON and finds the values at some paths, in one pass that builds nothing. It
 * accepts what `JSON.parse` accepts, and like it takes the last of two fields with one name.
 *
 * Each step takes a position and returns the one after what it read, or `~position` of a byte that
 * does not belong. The line's newline belongs nowhere, so no loop needs to look out for the end.
 */
export class JsonScanner {
  /** For each path, where its value starts, or -1. */
  readonly starts: Int32Array
  readonly ends: Int32Array
  /** For each path to a string, 1 if it has a backslash. */
  readonly isEscaped: Uint8Array
  readonly #root = new Step('')
  /** A bit for each open container that is on no path: set for an object. */
  #nesting = new Int32Array(2)
  #lastEscapeAt = ABSENT

  /** The paths differ, and none is empty. */
  constructor(paths: readonly string[][]) {
    this.starts = new Int32Array(paths.length)
    this.ends = new Int32Array(paths.length)
    this.isEscaped = new Uint8Array(paths.length)
    for (const [path, names] of paths.entries()) {
      let step = this.#root
      step.paths.push(path)
      for (const name of names) {
        const { next } = step
        step = next.find((known) => known.name === name) ?? new Step(name)
        if (step.paths.push(path) === 1) next.push(step)
      }
      step.endingPath = path
    }
  }

  /**
   * Returns -1 if the line is JSON, and otherwise the position of its first wrong byte.
   * `bytes[end]` is its newline. Bytes above ASCII pass in strings, whether or not they are UTF-8.
   */
  scan(bytes: Buffer, start: number, end: number): number {
    this.#lastEscapeAt = ABSENT
    const valueEnd = this.#follow(bytes, skipSpace(bytes, start), this.#root)
    if (valueEnd < 0) return ~valueEnd
    const at = skipSpace(bytes, valueEnd)
    return at === end ? ABSENT : at
  }

  /** Reads a value that is on a path. It recurses no deeper than the longest path. */
  #follow(bytes: Buffer, start: number, step: Step): number {
    const { paths, endingPath } = step
    for (let at = 0; at < paths.length; at++) this.starts[paths[at]] = ABSENT
    const first = step.next.length > 0 ? bytes[start] : ABSENT
    let end: number
    if (first === OPEN_OBJECT) end = this.#followObject(bytes, start, step.next)
    else if (first === OPEN_ARRAY) end = this.#followArray(bytes, start, step.next)
    else end = this.#skipValue(bytes, start)
    if (endingPath !== ABSENT) {
      this.starts[endingPath] = start
      this.ends[endingPath] = end
      this.isEscaped[endingPath] = this.#lastEscapeAt > start ? 1 : 0
    }
    return end
  }

  #followObject(bytes: Buffer, start: number, steps: Step[]): number {
    let at = skipSpace(bytes, start + 1)
    if (bytes[at] === CLOSE_OBJECT) return at + 1
    for (;;) {
      const nameEnd = this.#skipString(bytes, at)
      if (nameEnd < 0) return nameEnd
      const step =
        this.#lastEscapeAt > at
          ? stepWithEscapedName(bytes, at, nameEnd, steps)
          : stepNamed(bytes, at, nameEnd, steps)
      at = skipColon(bytes, nameEnd)
      if (at < 0) return at
      at = step === undefined ? this.#skipValue(bytes, at) : this.#follow(bytes, at, step)
      if (at < 0) return at
      at = skipSpace(bytes, at)
      if (bytes[at] !== COMMA) return bytes[at] === CLOSE_OBJECT ? at + 1 : ~at
      at = skipSpace(bytes, at + 1)
    }
  }

  #followArray(bytes: Buffer, start: number, steps: Step[]): number {
    let at = skipSpace(bytes, start + 1)
    if (bytes[at] === CLOSE_ARRAY) return at + 1
    for (let index = 0; ; index++) {
      const step = stepAt(index, steps)
      at = step === undefined ? this.#skipValue(bytes, at) : this.#follow(bytes, at, step)
      if (at < 0) return at
      at = skipSpace(bytes, at)
      if (bytes[at] !== COMMA) return bytes[at] === CLOSE_ARRAY ? at + 1 : ~at
      at = skipSpace(bytes, at + 1)
    }
  }

  #skipValue(bytes: Buffer, at: number): number {
    const first = bytes[at]
    if (first === QUOTE) return this.#skipString(bytes, at)
    if (first === MINUS || (first >= ZERO && first <= NINE)) return skipNumber(bytes, at)
    if (first === OPEN_OBJECT || first === OPEN_ARRAY) return this.#skipContainer(bytes, at)
    return skipLiteral(bytes, at)
  }

  /** A loop, since a line can nest deeper than the stack. */
  #skipContainer(bytes: Buffer, start: number): number {
    let at = start
    let depth = 0
    let isInObject = false
    for (;;) {
      const first = bytes[at]
      if (first === OPEN_OBJECT || first === OPEN_ARRAY) {
        isInObject = first === OPEN_OBJECT
        this.#noteLevel(depth++, isInObject)
        at = skipSpace(bytes, at + 1)
        if (bytes[at] !== (isInObject ? CLOSE_OBJECT : CLOSE_ARRAY)) {
          if (isInObject) at = this.#skipName(bytes, at)
          if (at < 0) return at
          continue
        }
      } else {
        at = this.#skipValue(bytes, at)
        if (at < 0) return at
      }
      for (at = skipSpace(bytes, at); bytes[at] !== COMMA; at = skipSpace(bytes, at + 1)) {
        if (bytes[at] !== (isInObject ? CLOSE_OBJECT : CLOSE_ARRAY)) return ~at
        if (--depth === 0) return at + 1
        isInObject = (this.#nesting[(depth - 1) >> 5] & (1 << (depth - 1))) !== 0
      }
      at = skipSpace(bytes, at + 1)
      if (isInObject) at = this.#skipName(bytes, at)
      if (at < 0) return at
    }
  }

  #noteLevel(level: number, isObject: boolean): void {
    const word = level >> 5
    if (word === this.#nesting.length) {
      const longer = new Int32Array(2 * word)
      longer.set(this.#nesting)
      this.#nesting = longer
    }
    if (isObject) this.#nesting[word] |= 1 << level
    else this.#nesting[word] &= ~(1 << level)
  }

  #skipName(bytes: Buffer, start: number): number {
    const end = this.#skipString(bytes, start)
    return end < 0 ? end : skipColon(bytes, end)
  }

  #skipString(bytes: Buffer, start: number): number {
    if (bytes[start] !== QUOTE) return ~start
    for (let at = start + 1; at >= 0; at = skipEscape(bytes, at)) {
      while (IS_PLAIN_TEXT[bytes[at]] === 1) at++
      if (bytes[at] === QUOTE) return at + 1
      if (bytes[at] !== BACKSLASH) return ~at
      this.#lastEscapeAt = at
    }
    return ~this.#lastEscapeAt
  }
}

function stepNamed(bytes: Buffer, start: number, end: number, steps: Step[]): Step | undefined {
  for (let at = 0; at < steps.length; at++) {
    const { written } = steps[at]
    if (end - start === written.length && skipBytes(bytes, start, written) === end) return steps[at]
  }
  return undefined
}

function stepWithEscapedName(
  bytes: Buffer,
  start: number,
  end: number,
  steps: Step[],
): Step | undefined {
  if (steps.every(({ name }) => end - start > MAX_BYTES_A_UNIT * name.length + 2)) return undefined
  const name = JSON.parse(bytes.toString('utf8', start, end))
  return steps.find((step) => step.name === name)
}

function stepAt(index: number, steps: Step[]): Step | undefined {
  for (let at = 0; at < steps.length; at++) if (steps[at].index === index) return steps[at]
  return undefined
}

/** Small enough to be inlined everywhere, since most lines have no space between their parts. */
function skipSpace(bytes: Buffer, at: number): number {
  return bytes[at] > SPACE ? at : skipSomeSpace(bytes, at)
}

function skipSomeSpace(bytes: Buffer, start: number): number {
  let at = start
  while (bytes[at] === SPACE || bytes[at] === TAB || bytes[at] === RETURN) at++
  return at
}

function skipColon(bytes: Buffer, start: number): number {
  const at = skipSpace(bytes, start)
  return bytes[at] === COLON ? skipSpace(bytes, at + 1) : ~at
}

function skipEscape(bytes: Buffer, start: number): number {
  if (bytes[start + 1] !== LETTER_U) return IS_ESCAPE[bytes[start + 1]] === 1 ? start + 2 : ~start
  for (let at = start + 2; at < start + 6; at++) if (IS_HEX[bytes[at]] === 0) return ~start
  return start + 6
}

function skipNumber(bytes: Buffer, start: number): number {
  let at = bytes[start] === MINUS ? start + 1 : start
  const wholeStart = at
  let byte = bytes[at]
  if (byte === ZERO) byte = bytes[++at]
  else while (byte >= ZERO && byte <= NINE) byte = bytes[++at]
  if (at === wholeStart) return ~at
  if (byte === POINT) {
    const fractionStart = ++at
    for (byte = bytes[at]; byte >= ZERO && byte <= NINE; ) byte = bytes[++at]
    if (at === fractionStart) return ~at
  }
  return (byte | LOWER_CASE_BIT) === LETTER_E ? skipExponent(bytes, at + 1) : at
}

function skipExponent(bytes: Buffer, start: number): number {
  const digitsStart = bytes[start] === PLUS || bytes[start] === MINUS ? start + 1 : start
  let at = digitsStart
  while (bytes[at] >= ZERO && bytes[at] <= NINE) at++
  return at > digitsStart ? at : ~at
}

function skipLiteral(bytes: Buffer, at: number): number {
  for (let word = 0; word < LITERALS.length; word++) {
    if (bytes[at] === LITERALS[word][0]) return skipBytes(bytes, at, LITERALS[word])
  }
  return ~at
}

function skipBytes(bytes: Buffer, start: number, expected: Buffer): number {
  for (let at = 0; at < expected.length; at++) {
    if (bytes[start + at] !== expected[at]) return ~(start + at)
  }
  return start + expected.length
}

function byteSet(members: RegExp): Uint8Array {
  return Uint8Array.from({ length: 256 }, (_, byte) => +members.test(String.fromCharCode(byte)))
}

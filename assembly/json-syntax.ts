// Each function takes an address and returns the one after what it read, or `~address` of a byte
// that does not belong. A line's newline belongs nowhere, so no loop needs to look out for the end.
import { nesting, VECTOR_BYTES } from './text'

const TAB = 0x09
const RETURN = 0x0d
const SPACE = 0x20
export const QUOTE = 0x22
const PLUS = 0x2b
export const COMMA = 0x2c
const MINUS = 0x2d
const POINT = 0x2e
const ZERO = 0x30
const COLON = 0x3a
export const OPEN_ARRAY = 0x5b
const BACKSLASH = 0x5c
export const CLOSE_ARRAY = 0x5d
const LETTER_A = 0x61
const LETTER_E = 0x65
const LETTER_F = 0x66
const LETTER_N = 0x6e
const LETTER_T = 0x74
const LETTER_U = 0x75
export const OPEN_OBJECT = 0x7b
export const CLOSE_OBJECT = 0x7d
const LOWER_CASE_BIT = 0x20
/** Too few to end in so many zeros that its id would have an exponent. */
const MAX_SHORT_INTEGER_BYTES = 21
const SHORT_ESCAPES = '"\\/bfnrt'

/** The address of the latest backslash in a string. */
export let lastEscapeAt = 0

export function startLine(): void {
  lastEscapeAt = 0
}

export function byteAt(at: i32): i32 {
  return load<u8>(at)
}

export function skipValue(at: i32): i32 {
  const first = byteAt(at)
  if (first === QUOTE) return skipString(at)
  if (first === MINUS || isDigit(first)) return skipNumber(at)
  if (first === OPEN_OBJECT || first === OPEN_ARRAY) return skipContainer(at)
  if (first === LETTER_T) return skipWord(at, 'true')
  if (first === LETTER_F) return skipWord(at, 'false')
  return first === LETTER_N ? skipWord(at, 'null') : ~at
}

/** A loop, since a line can nest deeper than the stack. */
function skipContainer(start: i32): i32 {
  let at = start
  let depth = 0
  let isInObject = false
  while (at >= 0) {
    const first = byteAt(at)
    if (first === OPEN_OBJECT || first === OPEN_ARRAY) {
      isInObject = first === OPEN_OBJECT
      noteLevel(depth++, isInObject)
      at = skipSpace(at + 1)
      if (byteAt(at) !== (isInObject ? CLOSE_OBJECT : CLOSE_ARRAY)) {
        if (isInObject) at = skipName(at)
        continue
      }
    } else {
      at = skipValue(at)
      if (at < 0) return at
    }
    for (at = skipSpace(at); byteAt(at) !== COMMA; at = skipSpace(at + 1)) {
      if (byteAt(at) !== (isInObject ? CLOSE_OBJECT : CLOSE_ARRAY)) return ~at
      if (--depth === 0) return at + 1
      isInObject = isObjectLevel(depth - 1)
    }
    at = skipSpace(at + 1)
    if (isInObject) at = skipName(at)
  }
  return at
}

function noteLevel(level: i32, isObject: bool): void {
  const at = nesting + (level >> 3)
  const bit = 1 << (level & 7)
  store<u8>(at, isObject ? byteAt(at) | bit : byteAt(at) & ~bit)
}

function isObjectLevel(level: i32): bool {
  return (byteAt(nesting + (level >> 3)) & (1 << (level & 7))) !== 0
}

function skipName(start: i32): i32 {
  const end = skipString(start)
  return end < 0 ? end : skipColon(end)
}

export function skipColon(start: i32): i32 {
  const at = skipSpace(start)
  return byteAt(at) === COLON ? skipSpace(at + 1) : ~at
}

/** Small enough to be inlined everywhere, since most lines have no space between their parts. */
export function skipSpace(at: i32): i32 {
  return byteAt(at) > SPACE ? at : skipSomeSpace(at)
}

function skipSomeSpace(start: i32): i32 {
  let at = start
  while (byteAt(at) === SPACE || byteAt(at) === TAB || byteAt(at) === RETURN) at++
  return at
}

export function skipString(start: i32): i32 {
  if (byteAt(start) !== QUOTE) return ~start
  let at = start + 1
  while (at >= 0) {
    at = skipPlainText(at)
    if (byteAt(at) === QUOTE) return at + 1
    if (byteAt(at) !== BACKSLASH) return ~at
    lastEscapeAt = at
    at = skipEscape(at)
  }
  return at
}

function skipPlainText(start: i32): i32 {
  let at = start - VECTOR_BYTES
  let stops = 0
  while (stops === 0) {
    at += VECTOR_BYTES
    const bytes = v128.load(at)
    const quotes = i8x16.eq(bytes, i8x16.splat(i8(QUOTE)))
    const backslashes = i8x16.eq(bytes, i8x16.splat(i8(BACKSLASH)))
    const controls = i8x16.le_u(bytes, i8x16.splat(i8(SPACE - 1)))
    stops = i8x16.bitmask(v128.or(v128.or(quotes, backslashes), controls))
  }
  return at + ctz(stops)
}

function skipEscape(start: i32): i32 {
  const letter = byteAt(start + 1)
  if (letter === LETTER_U) {
    for (let at = start + 2; at < start + 6; at++) if (!isHex(byteAt(at))) return ~start
    return start + 6
  }
  for (let at = 0; at < SHORT_ESCAPES.length; at++) {
    if (letter === SHORT_ESCAPES.charCodeAt(at)) return start + 2
  }
  return ~start
}

function skipNumber(start: i32): i32 {
  let at = start + i32(byteAt(start) === MINUS)
  at = byteAt(at) === ZERO ? at + 1 : skipDigits(at)
  if (at >= 0 && byteAt(at) === POINT) at = skipDigits(at + 1)
  if (at < 0 || (byteAt(at) | LOWER_CASE_BIT) !== LETTER_E) return at
  const sign = byteAt(at + 1)
  return skipDigits(sign === PLUS || sign === MINUS ? at + 2 : at + 1)
}

/** For a number. One of a few digits alone, perhaps after a minus, and not `-0`. */
export function isShortInteger(start: i32, end: i32): bool {
  if (end - start > MAX_SHORT_INTEGER_BYTES) return false
  if (byteAt(start) !== MINUS) return skipDigits(start) === end
  return byteAt(start + 1) !== ZERO && skipDigits(start + 1) === end
}

/** At least one. */
function skipDigits(start: i32): i32 {
  let at = start - VECTOR_BYTES
  let others = 0
  while (others === 0) {
    at += VECTOR_BYTES
    const values = i8x16.sub(v128.load(at), i8x16.splat(i8(ZERO)))
    others = i8x16.bitmask(i8x16.ge_u(values, i8x16.splat(10)))
  }
  at += ctz(others)
  return at > start ? at : ~at
}

function skipWord(start: i32, word: string): i32 {
  for (let at = 1; at < word.length; at++) {
    if (byteAt(start + at) !== word.charCodeAt(at)) return ~(start + at)
  }
  return start + word.length
}

function isDigit(byte: i32): bool {
  return u32(byte - ZERO) < 10
}

function isHex(byte: i32): bool {
  return isDigit(byte) || u32((byte | LOWER_CASE_BIT) - LETTER_A) < 6
}

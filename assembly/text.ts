/** A load takes up to this many bytes at once, and so may reach past the text. */
export const VECTOR_BYTES = 16

/** The address of the text. Positions that come from outside, or go there, count from it. */
export let text: i32 = 0
/** The address of a bit for each byte of the text, for the JSON scanner. */
export let nesting: i32 = 0

export function reserve(bytes: i32): i32 {
  const total = bytes + VECTOR_BYTES + bytes / 8 + 1
  text = i32(text === 0 ? heap.alloc(total) : heap.realloc(text, total))
  nesting = text + bytes + VECTOR_BYTES
  return text
}

/** There must be one. */
export function findNewline(start: i32): i32 {
  let at = text + start - VECTOR_BYTES
  let found = 0
  while (found === 0) {
    at += VECTOR_BYTES
    found = i8x16.bitmask(i8x16.eq(v128.load(at), i8x16.splat(0x0a)))
  }
  return at + ctz(found) - text
}

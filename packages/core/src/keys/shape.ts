// A key's shape is its length and its encoding in one small number. Two keys are equal when their
// shapes and their words are.

export const MAX_KEY_LENGTH = 1024
export const SHAPE_BITS = 12

export const BYTES = 0
/** A string with no unit above 255, held as one byte a unit. */
export const LATIN1 = 1
export const UTF16 = 2

export const shapeOf = (length: number, encoding: number): number => ((length - 1) << 2) | encoding
export const lengthOf = (shape: number): number => (shape >> 2) + 1
export const encodingOf = (shape: number): number => shape & 3
export const wordCountOf = (shape: number): number => (shape >> (shape & UTF16 ? 3 : 4)) + 1

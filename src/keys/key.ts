import type { HalfSipHash } from './half-siphash.js'
import { BYTES, encodingOf, LATIN1, lengthOf, MAX_KEY_LENGTH, shapeOf, UTF16 } from './shape.js'

/**
 * A reusable buffer that holds one key as 32-bit words, with its hash. The caller's string or bytes
 * are read once; comparing and storing then go a word at a time. Callers check the length.
 */
export class Key {
  readonly words = new Int32Array(MAX_KEY_LENGTH / 2 + 1)
  shape = 0
  hash = 0
  /** The other half of a 64-bit hash. */
  hashHigh = 0
  readonly #hasher: HalfSipHash

  constructor(hasher: HalfSipHash) {
    this.#hasher = hasher
  }

  read(id: string | Uint8Array): this {
    return typeof id === 'string' ? this.#readString(id) : this.readBytes(id, 0, id.length)
  }

  readBytes(bytes: Uint8Array, start: number, end: number): this {
    const words = this.words
    let count = 0
    let at = start
    for (; at + 3 < end; at += 4) {
      words[count++] =
        bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24)
    }
    let tail = 0
    for (let shift = 0; at < end; at++, shift += 8) tail |= bytes[at] << shift
    words[count] = tail
    return this.#seal(end - start, end - start, BYTES)
  }

  #readString(text: string): this {
    const words = this.words
    const length = text.length
    let allUnits = 0
    let count = 0
    let at = 0
    for (; at + 3 < length; at += 4) {
      const a = text.charCodeAt(at)
      const b = text.charCodeAt(at + 1)
      const c = text.charCodeAt(at + 2)
      const d = text.charCodeAt(at + 3)
      allUnits |= a | b | c | d
      words[count++] = a | (b << 8) | (c << 16) | (d << 24)
    }
    let tail = 0
    for (let shift = 0; at < length; at++, shift += 8) {
      const unit = text.charCodeAt(at)
      allUnits |= unit
      tail |= unit << shift
    }
    words[count] = tail
    return allUnits > 0xff ? this.#readWideString(text) : this.#seal(length, length, LATIN1)
  }

  #readWideString(text: string): this {
    const words = this.words
    const length = text.length
    let count = 0
    let at = 0
    for (; at + 1 < length; at += 2) {
      words[count++] = text.charCodeAt(at) | (text.charCodeAt(at + 1) << 16)
    }
    words[count] = at < length ? text.charCodeAt(at) : 0
    return this.#seal(length, length * 2, UTF16)
  }

  #seal(length: number, byteLength: number, encoding: number): this {
    this.shape = shapeOf(length, encoding)
    this.hash = this.#hasher.hash(this.words, byteLength, encoding)
    this.hashHigh = this.#hasher.high
    return this
  }
}

/** A copy of the key whose words begin at `start`, in the type that it was read from. */
export function decodeKey(words: Int32Array, start: number, shape: number): string | Uint8Array {
  const length = lengthOf(shape)
  if (encodingOf(shape) === BYTES) {
    const bytes = new Uint8Array(length)
    for (let at = 0; at < length; at++) bytes[at] = words[start + (at >> 2)] >> ((at & 3) << 3)
    return bytes
  }
  const units = new Array<number>(length)
  for (let at = 0; at < length; at++) {
    units[at] =
      encodingOf(shape) === LATIN1
        ? (words[start + (at >> 2)] >> ((at & 3) << 3)) & 0xff
        : (words[start + (at >> 1)] >> ((at & 1) << 4)) & 0xffff
  }
  return String.fromCharCode(...units)
}

/** Also true of an array from another realm, such as a test runner's sandbox or an iframe. */
export function isBytes(value: unknown): value is Uint8Array {
  return (
    value instanceof Uint8Array ||
    (ArrayBuffer.isView(value) && (value as Uint8Array)[Symbol.toStringTag] === 'Uint8Array')
  )
}

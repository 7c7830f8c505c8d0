import type { HalfSipHash } from './half-siphash.js'
import {
  BYTES,
  encodingOf,
  LATIN1,
  lengthOf,
  MAX_KEY_LENGTH,
  shapeOf,
  UTF16,
  wordCountOf,
} from './shape.js'

const BUFFER_BYTES = 2 * MAX_KEY_LENGTH + 4
/** From this length on, one call into the engine copies a string faster than a loop does. */
const LONG_STRING = 48

const encoder = new TextEncoder()

/**
 * A reusable buffer that holds one key, with its hash. The caller's string or bytes are read once;
 * hashing, comparing and storing then go a word at a time. Callers check the length.
 */
export class Key {
  /** The key's bytes, then zeros to the end of a word. */
  readonly words = new Int32Array(BUFFER_BYTES / 4)
  shape = 0
  hash = 0
  /** The other half of a 64-bit hash. */
  hashHigh = 0
  readonly #bytes = new Uint8Array(this.words.buffer)
  readonly #view = new DataView(this.words.buffer)
  readonly #hasher: HalfSipHash

  constructor(hasher: HalfSipHash) {
    this.#hasher = hasher
  }

  read(id: string | Uint8Array): this {
    return typeof id === 'string' ? this.#readString(id) : this.readBytes(id)
  }

  readBytes(bytes: Uint8Array): this {
    this.#bytes.set(bytes)
    return this.#seal(bytes.length, bytes.length, BYTES)
  }

  readRange(source: DataView, start: number, end: number): this {
    const view = this.#view
    const length = end - start
    let at = 0
    for (; at + 4 <= length; at += 4) view.setInt32(at, source.getInt32(start + at, true), true)
    for (; at < length; at++) view.setUint8(at, source.getUint8(start + at))
    return this.#seal(length, length, BYTES)
  }

  #readString(text: string): this {
    const { length } = text
    // Only ASCII takes as many bytes in UTF-8 as it has units.
    if (length >= LONG_STRING && encoder.encodeInto(text, this.#bytes).written === length) {
      return this.#seal(length, length, LATIN1)
    }
    const view = this.#view
    let allUnits = 0
    let at = 0
    for (; at + 3 < length; at += 4) {
      const a = text.charCodeAt(at)
      const b = text.charCodeAt(at + 1)
      const c = text.charCodeAt(at + 2)
      const d = text.charCodeAt(at + 3)
      allUnits |= a | b | c | d
      view.setInt32(at, a | (b << 8) | (c << 16) | (d << 24), true)
    }
    for (; at < length; at++) {
      allUnits |= text.charCodeAt(at)
      view.setUint8(at, text.charCodeAt(at))
    }
    return allUnits > 0xff ? this.#readWideString(text) : this.#seal(length, length, LATIN1)
  }

  #readWideString(text: string): this {
    for (let at = 0; at < text.length; at++) this.#view.setUint16(2 * at, text.charCodeAt(at), true)
    return this.#seal(text.length, 2 * text.length, UTF16)
  }

  #seal(length: number, byteLength: number, encoding: number): this {
    const tailAt = byteLength & ~3
    const tail = this.#view.getInt32(tailAt, true) & ((1 << (8 * (byteLength & 3))) - 1)
    this.#view.setInt32(tailAt, tail, true)
    this.shape = shapeOf(length, encoding)
    this.hash = this.#hasher.hash(this.#view, byteLength, encoding)
    this.hashHigh = this.#hasher.high
    return this
  }
}

const decodedWords = new Int32Array(BUFFER_BYTES / 4)
const decodedBytes = new Uint8Array(decodedWords.buffer)

/** A copy of the key whose words begin at `start`, in the type that it was read from. */
export function decodeKey(words: Int32Array, start: number, shape: number): string | Uint8Array {
  const length = lengthOf(shape)
  for (let at = wordCountOf(shape) - 1; at >= 0; at--) decodedWords[at] = words[start + at]
  if (encodingOf(shape) === BYTES) {
    const bytes = new Uint8Array(length)
    for (let at = 0; at < length; at++) bytes[at] = decodedBytes[at]
    return bytes
  }
  const isWide = encodingOf(shape) === UTF16
  const units = new Array<number>(length)
  for (let at = 0; at < length; at++) {
    units[at] = isWide ? decodedBytes[2 * at] | (decodedBytes[2 * at + 1] << 8) : decodedBytes[at]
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

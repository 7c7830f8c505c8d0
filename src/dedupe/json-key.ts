import { InvalidOptionsError } from '../runtime/invalid-options.js'
import type { Batch } from './batch.js'
import { JsonScanner } from './json-scanner.js'

const [QUOTE, MINUS, ZERO, NINE, OPEN_ARRAY, OPEN_OBJECT] = Buffer.from('"-09[{')
const NUMBER_PARTS = /^(-?)(\d+)\.?(\d*)e?(.*)$/i
const MAX_EXPONENT_LENGTH = 15
const MAX_WRITTEN_ZEROS = 20
export const LAYOUT_BYTES = 256
/** Not jq, which before version 1.7 rounds long numbers, and so makes different ids the same. */
export const SPLIT_ADVICE = '--split-json reads it, and writes one record a line'

/**
 * Finds a record's id: the JSON text of its key, which is the same for two values only if they are
 * equal. The texts of several keys are joined by commas.
 */
export class JsonKey {
  /** Sorted and distinct, so that the order in which they were given changes no id. */
  readonly paths: string[]
  readonly #batch: Batch
  readonly #scanner: JsonScanner

  constructor(batch: Batch, paths: readonly string[]) {
    this.#batch = batch
    this.paths = [...new Set(paths)].sort()
    this.#scanner = new JsonScanner(batch.kernel, this.paths.map(fieldsOf))
  }

  /** Adds the batch's line of UTF-8 from `start` to `newline`, or returns why it has no id. */
  addRecord(start: number, newline: number): string | undefined {
    const batch = this.#batch
    const { bytes } = batch
    const problem = this.#findValues(bytes, start, newline)
    if (problem !== undefined) {
      const head = bytes.toString('latin1', start, Math.min(newline, start + LAYOUT_BYTES))
      return describeLayout(head) ?? problem
    }
    const { starts, ends } = this.#scanner
    // A plain value is written as its id is.
    if (starts.length === 1 && this.#scanner.isPlain(0)) {
      batch.add(start, newline + 1, starts[0], ends[0])
      return undefined
    }
    let id = this.#canonicalText(bytes, 0)
    for (let path = 1; path < starts.length; path++) id += `,${this.#canonicalText(bytes, path)}`
    batch.addWithText(start, newline + 1, id)
    return undefined
  }

  #findValues(bytes: Buffer, start: number, newline: number): string | undefined {
    const wrongAt = this.#scanner.scan(start, newline)
    if (wrongAt === newline) return 'it is not JSON (it ends too soon)'
    if (wrongAt !== -1) return `it is not JSON (from byte ${wrongAt - start + 1} on)`
    const { starts, ends } = this.#scanner
    for (let path = 0; path < starts.length; path++) {
      const name = this.paths[path]
      if (starts[path] === -1) return `it has no field ${name}`
      const first = bytes[starts[path]]
      if (first === QUOTE) {
        if (ends[path] - starts[path] === 2) return `its ${name} is empty`
      } else if (first !== MINUS && !isDigit(first)) {
        const kind = describeKind(bytes, starts[path], ends[path])
        return `its ${name} is ${kind}, not a string or a number`
      }
    }
    return undefined
  }

  #canonicalText(bytes: Buffer, path: number): string {
    const start = this.#scanner.starts[path]
    const written = bytes.toString('utf8', start, this.#scanner.ends[path])
    if (this.#scanner.isPlain(path)) return written
    return bytes[start] === QUOTE ? JSON.stringify(JSON.parse(written)) : canonicalNumber(written)
  }
}

function fieldsOf(path: string): string[] {
  const fields = path.split(/(?<!\\)\./).map((field) => field.replaceAll('\\.', '.'))
  if (!fields.includes('')) return fields
  throw new InvalidOptionsError('A key is field names joined by dots, such as id or event.id')
}

function isDigit(byte: number): boolean {
  return byte >= ZERO && byte <= NINE
}

function describeKind(bytes: Buffer, start: number, end: number): string {
  if (bytes[start] === OPEN_OBJECT) return 'an object'
  return bytes[start] === OPEN_ARRAY ? 'an array' : bytes.toString('latin1', start, end)
}

/** The commonest mistake is a `.json` file, of which the position of a wrong byte would say nothing. */
function describeLayout(line: string): string | undefined {
  if (/^\s*\[\s*(\{|$)/.test(line)) return `it starts a JSON array (${SPLIT_ADVICE})`
  if (line.trim() === '{') return `it starts a record of several lines (${SPLIT_ADVICE})`
  return undefined
}

/** One spelling for `1000`, `1e3` and `1000.0`, with every digit kept. */
function canonicalNumber(written: string): string {
  const [, sign, whole, fraction, power] = NUMBER_PARTS.exec(written) as RegExpExecArray
  if (power.length > MAX_EXPONENT_LENGTH) return written
  const padded = (whole + fraction).replace(/^0+/, '')
  if (padded === '') return '0'
  let length = padded.length
  while (padded[length - 1] === '0') length--
  const digits = sign + padded.slice(0, length)
  const exponent = Number(power) - fraction.length + padded.length - length
  const isWrittenOut = exponent >= 0 && exponent <= MAX_WRITTEN_ZEROS
  return isWrittenOut ? digits + '0'.repeat(exponent) : `${digits}e${exponent}`
}

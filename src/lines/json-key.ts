import { isUtf8 } from 'node:buffer'
import { InvalidOptionsError } from './errors.js'

/** Why a line has no id. */
interface Unusable {
  problem: string
}

const MAY_HOLD_A_FRACTION = /[:,[]\s*-?\d+[.e]/i
const NUMBER_PARTS = /^(-?)(\d+)\.?(\d*)e?(.*)$/i
const MAX_EXPONENT_LENGTH = 15
const MAX_WRITTEN_ZEROS = 20

/** Finds a record's id, as JSON text that is the same for two values only if they are equal. */
export class JsonKey {
  readonly #key: string
  readonly #fields: string[]

  constructor(key: string) {
    this.#key = key
    this.#fields = key.split(/(?<!\\)\./).map((field) => field.replaceAll('\\.', '.'))
    if (this.#fields.includes('')) {
      throw new InvalidOptionsError(
        '--key needs field names joined by dots, such as id or event.id',
      )
    }
  }

  idOf(bytes: Buffer, start: number, end: number): string | Unusable {
    const text = bytes.toString('utf8', start, end)
    // Decoding turns every invalid byte into this one character.
    if (text.includes('\ufffd') && !isUtf8(bytes.subarray(start, end))) {
      return { problem: 'it is not valid UTF-8' }
    }
    let value: unknown
    try {
      value = this.#find(JSON.parse(text))
    } catch (error) {
      return { problem: describeLayout(text) ?? `it is not JSON (${(error as Error).message})` }
    }
    if (typeof value === 'string' && value !== '') return JSON.stringify(value)
    if (typeof value !== 'number') return { problem: describeLayout(text) ?? this.#describe(value) }
    if (Number.isSafeInteger(value) && !MAY_HOLD_A_FRACTION.test(text)) return `${value}`
    // Parsing has rounded the number, so read it again as it was written.
    return canonicalNumber(this.#find(JSON.parse(quoteNumbers(text))) as string)
  }

  #find(record: unknown): unknown {
    let value = record
    for (const field of this.#fields) {
      if (typeof value !== 'object' || value === null) return undefined
      if (!Object.prototype.propertyIsEnumerable.call(value, field)) return undefined
      value = (value as Record<string, unknown>)[field]
    }
    return value
  }

  #describe(value: unknown): string {
    if (value === undefined) return `it has no field ${this.#key}`
    if (value === '') return `its ${this.#key} is empty`
    const container = Array.isArray(value) ? 'an array' : 'an object'
    const kind = value instanceof Object ? container : value
    return `its ${this.#key} is ${kind}, not a string or a number`
  }
}

/** The commonest mistake is a `.json` file, of which the parser's own words would say nothing. */
function describeLayout(line: string): string | undefined {
  if (/^\s*\[\s*(\{|$)/.test(line)) {
    return "it starts a JSON array (jq -c '.[]' gives one record a line)"
  }
  if (line.trim() === '{') {
    return 'it starts a record of several lines (jq -c . gives one record a line)'
  }
  return undefined
}

function quoteNumbers(json: string): string {
  let isInString = false
  return json.replace(/\\.|"|-?\d[\d.e+-]*/gi, (token) => {
    if (token === '"') isInString = !isInString
    return isInString || token === '"' ? token : `"${token}"`
  })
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

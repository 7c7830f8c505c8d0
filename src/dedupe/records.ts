import { isUtf8 } from 'node:buffer'
import { BATCH_RECORDS, type Batch } from './batch.js'
import { CsvRows } from './csv-rows.js'
import {
  type Format,
  LineTooLongError,
  MAX_LINE_BYTES,
  nameOf,
  RETURN,
  readBlocks,
} from './input.js'
import { type JsonKey, LAYOUT_BYTES, SPLIT_ADVICE } from './json-key.js'
import { JsonScanner } from './json-scanner.js'

const TAB = 0x09
const SPACE = 0x20
const AS_LINES = 'To compare its lines all the same, use --lines.'

export interface InvalidLine {
  /** The file, the line's number and the cause. */
  description: string
  bytes: Buffer
}

/** Splits one file into records, and finds their ids. */
export class RecordReader {
  readonly #file: string
  readonly #key: JsonKey | undefined
  readonly #batch: Batch
  /** Undefined for lines, unless the first starts JSON of several. */
  readonly #format: Format | undefined
  readonly #rows = new CsvRows()
  /** Checks JSON where no key does. */
  readonly #scanner: JsonScanner | undefined
  #isFirst = true
  #lineNumber = 0
  #at = 0
  /** Spares the block's lines a check each. */
  #isAllUtf8 = false

  constructor(file: string, batch: Batch, key: JsonKey | undefined, format: Format | undefined) {
    this.#batch = batch
    this.#file = file
    this.#key = key
    this.#format = format ?? (key === undefined && /\.csv(\.gz)?$/i.test(file) ? 'csv' : undefined)
    this.#scanner = key === undefined ? new JsonScanner(batch.kernel, []) : undefined
  }

  /** In the order of the file. Each item is good until the next is asked for. */
  async *read(signal: AbortSignal): AsyncGenerator<Batch | InvalidLine> {
    const batch = this.#batch
    try {
      for await (const block of readBlocks(this.#file, this.#format, signal)) {
        const blockBytes = batch.load(block)
        this.#isAllUtf8 = this.#key !== undefined && isUtf8(batch.bytes.subarray(0, blockBytes))
        for (this.#at = 0; this.#at < blockBytes; batch.clear()) {
          const invalid = this.#fill(blockBytes)
          if (batch.count > 0) yield batch
          // Only a line that lacks a key may be skipped or passed.
          if (invalid && this.#key === undefined) throw new Error(invalid.description)
          if (invalid) yield invalid
        }
      }
    } catch (error) {
      if (!(error instanceof LineTooLongError)) throw error
      this.#lineNumber++
      const problem = `it is longer than the limit of ${MAX_LINE_BYTES / 2 ** 20} MiB`
      const cause = this.#format === 'csv' ? ', or has a quote that is never closed' : ''
      throw new Error(this.#describe(problem + cause))
    }
  }

  /** Adds records until the block ends, the batch is full, or a line has no id. */
  #fill(blockBytes: number): InvalidLine | undefined {
    const batch = this.#batch
    const { bytes } = batch
    const { calls } = batch.kernel
    while (this.#at < blockBytes && batch.count < BATCH_RECORDS) {
      // Not only on the first line, since files that were joined keep their marks.
      const start = this.#at + (isByteOrderMark(bytes, this.#at) ? 3 : 0)
      const newline = calls.findNewline(start)
      const end = newline + 1
      this.#at = end
      this.#lineNumber++
      if (isBlank(bytes, start, newline)) continue
      let problem: string | undefined
      if (this.#key === undefined) problem = this.#addWhole(start, newline, blockBytes)
      else if (this.#isAllUtf8 || isUtf8(bytes.subarray(start, end)))
        problem = this.#key.addRecord(start, newline)
      else problem = 'it is not valid UTF-8'
      if (problem !== undefined) {
        return { description: this.#describe(problem), bytes: bytes.subarray(start, end) }
      }
    }
    return undefined
  }

  /** Adds a record that is its own id, or returns what is wrong with it. */
  #addWhole(start: number, newline: number, blockBytes: number): string | undefined {
    const batch = this.#batch
    if (this.#format === 'csv' && this.#rows.nextEnd(batch.bytes, start, newline + 1) === -1) {
      return this.#addLongRow(start, newline, blockBytes)
    }
    if (this.#format === 'split-json' && !this.#isJson(start, newline)) return 'it is not JSON'
    if (this.#isFirst && this.#format === undefined && this.#startsLongJson(start, newline)) {
      return `it starts JSON of several lines (${SPLIT_ADVICE}). ${AS_LINES}`
    }
    this.#isFirst = false
    batch.add(start, newline + 1, start, endOfText(batch.bytes, newline))
    return undefined
  }

  /** For a CSV row whose first line ends within quotes. */
  #addLongRow(start: number, firstNewline: number, blockBytes: number): string | undefined {
    const { bytes } = this.#batch
    const newline = this.#rows.nextEnd(bytes, firstNewline + 1, blockBytes)
    if (newline === -1) return `it has a quote that is never closed. ${AS_LINES}`
    // CRLF gives the same id as LF within a field too.
    const lines = bytes.toString('latin1', start, endOfText(bytes, newline)).split(/\r?\n/)
    this.#batch.addWithText(start, newline + 1, Buffer.from(lines.join('\n'), 'latin1'))
    this.#at = newline + 1
    this.#lineNumber += lines.length - 1
    return undefined
  }

  /** Its repeated lines, such as `},`, would be dropped. Any text may start with a bracket, as logs do. */
  #startsLongJson(start: number, newline: number): boolean {
    const head = this.#batch.bytes.toString(
      'latin1',
      start,
      Math.min(newline, start + LAYOUT_BYTES),
    )
    const opening = /\.json(\.gz)?$/i.test(this.#file) ? /^\s*[[{]/ : /^[\s[{]+$|^\s*\[\s*\{\s*"/
    return opening.test(head) && !this.#isJson(start, newline)
  }

  #isJson(start: number, newline: number): boolean {
    return this.#scanner?.scan(start, newline) === -1
  }

  #describe(problem: string): string {
    const unit = this.#format === 'split-json' ? 'record' : 'line'
    return `${nameOf(this.#file)}, ${unit} ${this.#lineNumber}: ${problem}`
  }
}

function endOfText(bytes: Buffer, newline: number): number {
  return bytes[newline - 1] === RETURN ? newline - 1 : newline
}

function isByteOrderMark(bytes: Buffer, at: number): boolean {
  return bytes[at] === 0xef && bytes[at + 1] === 0xbb && bytes[at + 2] === 0xbf
}

function isBlank(bytes: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++) {
    if (bytes[at] !== SPACE && bytes[at] !== TAB && bytes[at] !== RETURN) return false
  }
  return true
}

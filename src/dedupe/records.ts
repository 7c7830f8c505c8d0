import { isUtf8 } from 'node:buffer'
import { BATCH_RECORDS, type Batch } from './batch.js'
import { LineTooLongError, MAX_LINE_BYTES, nameOf, RETURN, readBlocks } from './input.js'
import type { JsonKey } from './json-key.js'

const TAB = 0x09
const SPACE = 0x20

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
  #lineNumber = 0
  #at = 0
  /** Spares the block's lines a check each. */
  #isAllUtf8 = false

  constructor(file: string, batch: Batch, key: JsonKey | undefined) {
    this.#batch = batch
    this.#file = file
    this.#key = key
  }

  /** In the order of the file. Each item is good until the next is asked for. */
  async *read(signal: AbortSignal): AsyncGenerator<Batch | InvalidLine> {
    const batch = this.#batch
    try {
      for await (const block of readBlocks(this.#file, signal)) {
        const blockBytes = batch.load(block)
        this.#isAllUtf8 = this.#key !== undefined && isUtf8(batch.bytes.subarray(0, blockBytes))
        for (this.#at = 0; this.#at < blockBytes; batch.clear()) {
          const invalid = this.#fill(blockBytes)
          if (batch.count > 0) yield batch
          if (invalid) yield invalid
        }
      }
    } catch (error) {
      if (!(error instanceof LineTooLongError)) throw error
      this.#lineNumber++
      throw new Error(
        this.#describe(`it is longer than the limit of ${MAX_LINE_BYTES / 2 ** 20} MiB`),
      )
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
      if (this.#key === undefined) {
        batch.add(start, end, start, bytes[newline - 1] === RETURN ? newline - 1 : newline)
        continue
      }
      const problem =
        this.#isAllUtf8 || isUtf8(bytes.subarray(start, end))
          ? this.#key.addRecord(start, newline)
          : 'it is not valid UTF-8'
      if (problem !== undefined) {
        return { description: this.#describe(problem), bytes: bytes.subarray(start, end) }
      }
    }
    return undefined
  }

  #describe(problem: string): string {
    return `${nameOf(this.#file)}, line ${this.#lineNumber}: ${problem}`
  }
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

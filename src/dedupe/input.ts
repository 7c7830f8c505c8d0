import { type BigIntStats, constants, createReadStream, fstatSync, open } from 'node:fs'
import { access, stat } from 'node:fs/promises'
import { Socket } from 'node:net'
import { addAbortSignal, type Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { promisify } from 'node:util'
import { raceSignal } from 'race-signal'
import { describeSystemError } from '../runtime/errors.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { CsvRows } from './csv-rows.js'
import { HEAD_BYTES, packingOf, unpacked } from './packing.js'
import { splitJson } from './split-json.js'

export const NEWLINE = 0x0a
export const RETURN = 0x0d
export const MAX_LINE_BYTES = 64 * 1024 * 1024
const READ_BYTES = 1024 * 1024

/** What a record is: a line, a CSV row, or a JSON value or array element in any layout. */
export type Format = 'lines' | 'csv' | 'split-json'

export class LineTooLongError extends Error {}

export function nameOf(file: string): string {
  return file === '-' ? 'standard input' : file
}

/** So that a wrong file among many stops the run before it has any effect. */
export async function checkInput(file: string, output: BigIntStats | undefined): Promise<void> {
  const stats = await checkReadable(file).catch((error) => Promise.reject(cannotRead(file, error)))
  // A terminal, a socket and /dev/null do not give back what they are given.
  const canEcho = stats.isFile() || stats.isFIFO()
  if (canEcho && stats.ino !== 0n && stats.ino === output?.ino && stats.dev === output.dev) {
    throw new InvalidOptionsError(
      `${nameOf(file)} is also the output. Write to another file, and rename that afterwards.`,
    )
  }
}

async function checkReadable(file: string): Promise<BigIntStats> {
  const stats = file === '-' ? fstatSync(0, { bigint: true }) : await stat(file, { bigint: true })
  if (stats.isDirectory()) throw new Error('it is a folder')
  if (file === '-') return stats
  await access(file, constants.R_OK)
  if (stats.isFile()) packingOf(await buffer(createReadStream(file, { end: HEAD_BYTES })), file)
  return stats
}

/** Whole records, as soon as they arrive. Each block is a list of pieces, and ends with a newline. */
export async function* readBlocks(
  file: string,
  format: Format | undefined,
  signal: AbortSignal,
): AsyncGenerator<Buffer[]> {
  const rows = format === 'csv' ? new CsvRows() : undefined
  let unfinished: Buffer[] = []
  let unfinishedBytes = 0
  let hasNewline = false
  for await (const chunk of readChunks(file, format, signal)) {
    const [first, last] = rows?.endsIn(chunk) ?? [
      chunk.indexOf(NEWLINE),
      chunk.lastIndexOf(NEWLINE),
    ]
    const end = last + 1
    const lineBytes = unfinishedBytes + (end > 0 ? first : chunk.length)
    if (lineBytes > MAX_LINE_BYTES) throw new LineTooLongError()
    if (end > 0) {
      hasNewline = true
      yield [...unfinished, chunk.subarray(0, end)]
      unfinished = []
      unfinishedBytes = 0
    }
    unfinished.push(chunk.subarray(end))
    unfinishedBytes += chunk.length - end
  }
  if (unfinishedBytes === 0) return
  yield [...(hasNewline ? unfinished : unfinished.map(returnsToNewlines)), Buffer.of(NEWLINE)]
}

/** For a file with no newline outside a CSV field, as some Mac programs save. Elsewhere a lone CR is text. */
function returnsToNewlines(piece: Buffer): Buffer {
  for (let at = piece.indexOf(RETURN); at !== -1; at = piece.indexOf(RETURN, at))
    piece[at] = NEWLINE
  return piece
}

async function* readChunks(
  file: string,
  format: Format | undefined,
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  let stream: Readable | undefined
  try {
    // Named twice, it has nothing more the second time.
    if (file === '-' && process.stdin.destroyed) return
    // Opening a named pipe waits for its writer.
    stream = file === '-' ? process.stdin : await raceSignal(openFile(file), signal)
    const text = unpacked(addAbortSignal(signal, stream), file)
    yield* format === 'split-json' ? splitJson(text) : text
  } catch (error) {
    throw signal.aborted ? signal.reason : cannotRead(file, error)
  } finally {
    stream?.destroy()
  }
}

async function openFile(file: string): Promise<Readable> {
  const fd = await promisify(open)(file, 'r')
  // Read as a file, a quiet pipe would hold a thread that no signal can stop.
  if (fstatSync(fd).isFIFO()) return new Socket({ fd, writable: false })
  return createReadStream(file, { fd, highWaterMark: READ_BYTES })
}

function cannotRead(file: string, error: unknown): Error {
  return new Error(`Cannot read ${nameOf(file)}: ${describeSystemError(error)}`)
}

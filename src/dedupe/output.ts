import {
  type BigIntStats,
  closeSync,
  fstatSync,
  openSync,
  readSync,
  writeFile,
  writeFileSync,
} from 'node:fs'
import { promisify } from 'node:util'
import { describeError } from '../runtime/errors.js'
import type { Background } from './background.js'
import { NEWLINE } from './input.js'

/** Below this, a trip to another thread costs more than the write. */
const LARGE_WRITE_BYTES = 128 * 1024
const MAX_COPIED_BYTES = 2 * 1024 * 1024

export interface Output {
  /** Resolves once the system has taken every byte. */
  write(bytes: Buffer): Promise<void>
  /** Tells it from the inputs. */
  stats?: BigIntStats
  /** Whether what it holds already ends in part of a line. */
  isMidLine(): boolean
}

/** @param writeToStream For a descriptor that is no regular file, and so can stall or close. */
export function outputTo(fd: number, writeToStream: Output['write']): Output {
  const stats = fstatSync(fd, { bigint: true })
  const isFile = stats.isFile()
  return {
    stats,
    async write(bytes) {
      try {
        // On a file, `process.stdout` calls a write that a full disk cut short a success.
        if (!isFile) await writeToStream(bytes)
        else if (bytes.length < LARGE_WRITE_BYTES) writeFileSync(fd, bytes)
        else await promisify(writeFile)(fd, bytes)
      } catch (error) {
        if ((error as Error).name === 'AbortError') throw error
        throw new Error(`Cannot write the output: ${describeError(error)}`)
      }
    },
    isMidLine: () => isFile && stats.size > 0n && (lastByte(fd, stats.size) ?? NEWLINE) !== NEWLINE,
  }
}

/** A write that resolves once it has begun. It works on a copy, so the caller may reuse its bytes. */
export function writeBehind(output: Output, background: Background): Output['write'] {
  const copy = Buffer.allocUnsafeSlow(MAX_COPIED_BYTES)
  return async (bytes) => {
    await background.finished()
    if (bytes.length > copy.length) return output.write(bytes)
    background.start(output.write(copy.subarray(0, bytes.copy(copy))))
  }
}

/** Undefined where the file cannot be opened again, as it must be: `>>` opens it only to write. */
function lastByte(fd: number, size: bigint): number | undefined {
  const byte = Buffer.alloc(1)
  let readable: number | undefined
  try {
    readable = openSync(`/dev/fd/${fd}`, 'r')
    readSync(readable, byte, 0, 1, size - 1n)
    return byte[0]
  } catch {
    return undefined
  } finally {
    if (readable !== undefined) closeSync(readable)
  }
}

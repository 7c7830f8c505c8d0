import { type BigIntStats, closeSync, fstatSync, openSync, readSync, writeFileSync } from 'node:fs'
import { describeError } from '../common/errors.js'
import { NEWLINE } from './input.js'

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
        if (isFile) writeFileSync(fd, bytes)
        else await writeToStream(bytes)
      } catch (error) {
        if ((error as Error).name === 'AbortError') throw error
        throw new Error(`Cannot write the output: ${describeError(error)}`)
      }
    },
    isMidLine: () => isFile && stats.size > 0n && (lastByte(fd, stats.size) ?? NEWLINE) !== NEWLINE,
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

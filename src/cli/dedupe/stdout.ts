import { fstatSync, writeFileSync } from 'node:fs'
import { isClosedPipe, writeOutput } from '../closed-output.js'

const STDOUT = 1

export class ClosedPipeError extends Error {}

/** Returns a function that resolves once the system has taken every byte that it is given. */
export function openStdout(): (bytes: Buffer) => Promise<void> {
  // On a file, `process.stdout` calls a write that a full disk cut short a success.
  const write = fstatSync(STDOUT).isFile() ? writeToFile : writeOutput
  // The write's own callback gets the error too.
  process.stdout.on('error', () => {})
  return async (bytes) => {
    try {
      if (bytes.length > 0) await write(bytes)
    } catch (error) {
      const { name, message } = error as Error
      if (name === 'AbortError') throw error
      if (isClosedPipe(error)) throw new ClosedPipeError()
      throw new Error(`Cannot write the output: ${message}`)
    }
  }
}

function writeToFile(bytes: Buffer): void {
  writeFileSync(STDOUT, bytes)
}

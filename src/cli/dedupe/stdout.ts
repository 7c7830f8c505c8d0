import { fstatSync, writeFileSync } from 'node:fs'

const STDOUT = 1

export class ClosedPipeError extends Error {}

/** Returns a function that resolves once the system has taken every byte that it is given. */
export function openStdout(): (bytes: Buffer) => Promise<void> {
  // On a file, `process.stdout` calls a write that a full disk cut short a success.
  const write = fstatSync(STDOUT).isFile() ? writeToFile : writeToStream
  // The write's own callback gets the error too.
  process.stdout.on('error', () => {})
  return async (bytes) => {
    try {
      if (bytes.length > 0) await write(bytes)
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException
      if (code === 'EPIPE' || code === 'ECONNRESET') throw new ClosedPipeError()
      throw new Error(`Cannot write the output: ${message}`)
    }
  }
}

function writeToFile(bytes: Buffer): void {
  writeFileSync(STDOUT, bytes)
}

function writeToStream(bytes: Buffer): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(bytes, (error) => (error ? reject(error) : resolve()))
  })
}

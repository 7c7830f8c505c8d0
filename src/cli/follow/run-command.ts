import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { describeError } from '../output.js'
import { RunFailedError } from './version-queue.js'

const KILL_AFTER_MS = 5000

/**
 * Runs a program without a shell. Its output goes to stderr, since stdout holds only roots. An
 * abort asks it to end, and then makes it.
 *
 * @throws {RunFailedError} Unless it exits with status 0.
 */
export async function runCommand([program, ...args]: string[], signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  const child = spawn(program, args, { stdio: ['ignore', process.stderr, process.stderr] })
  let killer: NodeJS.Timeout | undefined
  const end = (): void => {
    child.kill('SIGTERM')
    killer = setTimeout(() => child.kill('SIGKILL'), KILL_AFTER_MS)
  }
  signal.addEventListener('abort', end)
  try {
    const [code, killedBy] = await once(child, 'exit').catch((error) => {
      const cause = error.code === 'ENOENT' ? 'no such program' : describeError(error)
      throw new RunFailedError(`${program} could not be started: ${cause}`)
    })
    if (code === 0) return
    signal.throwIfAborted()
    const ending = code === null ? `was ended by ${killedBy}` : `exited with status ${code}`
    throw new RunFailedError(`${program} ${ending}`)
  } finally {
    signal.removeEventListener('abort', end)
    clearTimeout(killer)
  }
}

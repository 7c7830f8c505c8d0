import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { describeError } from '../runtime/errors.js'
import { withoutSecrets } from '../runtime/secret.js'
import { SECRET_VARIABLE } from './flags.js'

const KILL_AFTER_MS = 5000
const START_FAULTS: Record<string, string> = {
  ENOENT: 'no such program',
  ENOTDIR: 'no such program',
  EACCES: 'it is not executable',
}

/**
 * Runs a program without a shell. Its output goes to stderr, since stdout holds only roots. An
 * abort asks it to end, and then makes it.
 *
 * @throws Unless it exits with status 0. After an abort, the signal's reason.
 */
export async function runCommand([program, ...args]: string[], signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  const child = await start(program, args)
  let killer: NodeJS.Timeout | undefined
  const end = (): void => {
    child.kill('SIGTERM')
    killer = setTimeout(() => child.kill('SIGKILL'), KILL_AFTER_MS)
  }
  if (signal.aborted) end()
  else signal.addEventListener('abort', end)
  try {
    const [code, killedBy] = await once(child, 'exit')
    // Many programs answer SIGTERM with status 0, their work undone.
    signal.throwIfAborted()
    if (code === 0) return
    const ending = code === null ? `was ended by ${killedBy}` : `exited with status ${code}`
    throw new Error(`${program} ${ending}`)
  } finally {
    signal.removeEventListener('abort', end)
    clearTimeout(killer)
  }
}

/** `spawn` throws some failures and emits others. */
async function start(program: string, args: string[]): Promise<ChildProcess> {
  try {
    const env = childEnvironment()
    const child = spawn(program, args, { env, stdio: ['ignore', process.stderr, process.stderr] })
    await once(child, 'spawn')
    return child
  } catch (error) {
    const { code = '' } = error as NodeJS.ErrnoException
    const cause = START_FAULTS[code] ?? describeError(error)
    throw new Error(`${program} could not be started: ${cause}`)
  }
}

/** A group's secret may also stand in an address, in a variable of the user's or of npm's. */
function childEnvironment(): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => name !== SECRET_VARIABLE)
  return Object.fromEntries(kept.map(([name, value = '']) => [name, withoutSecrets(value)]))
}

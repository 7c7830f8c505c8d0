import { setTimeout as sleep } from 'node:timers/promises'
import { raceSignal } from 'race-signal'
import { describeError } from '../runtime/errors.js'
import { withoutSecrets } from '../runtime/secret.js'
import { SECRET_VARIABLE } from './flags.js'
import { type GuardedRun, startGuarded } from './guarded-run.js'

const KILL_AFTER_MS = 5000
const LOOK_INTERVAL_MS = 20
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
export async function runCommand(command: string[], signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  const run = await start(command)
  try {
    const ending = await raceSignal(run.ending, signal).catch(() => undefined)
    if (ending === undefined) await end(run)
    // Many programs answer SIGTERM with status 0, their work undone.
    signal.throwIfAborted()
    if (ending === undefined)
      throw new Error(`${command[0]} was stopped, since its guard was ended`)
    const { code, killedBy } = ending
    if (code === 0) return
    const how = code === null ? `was ended by ${killedBy}` : `exited with status ${code}`
    throw new Error(`${command[0]} ${how}`)
  } finally {
    run.release()
  }
}

async function end(run: GuardedRun): Promise<void> {
  const killAtMs = performance.now() + KILL_AFTER_MS
  run.signal('SIGTERM')
  while (run.signal(0) && performance.now() < killAtMs) await sleep(LOOK_INTERVAL_MS)
  run.signal('SIGKILL')
  await run.ending
}

async function start(command: string[]): Promise<GuardedRun> {
  try {
    return await startGuarded(command, childEnvironment())
  } catch (error) {
    const { code = '' } = error as NodeJS.ErrnoException
    const cause = START_FAULTS[code] ?? describeError(error)
    throw new Error(`${command[0]} could not be started: ${cause}`)
  }
}

/** A group's secret may also stand in an address, in a variable of the user's or of npm's. */
function childEnvironment(): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => name !== SECRET_VARIABLE)
  return Object.fromEntries(kept.map(([name, value = '']) => [name, withoutSecrets(value)]))
}

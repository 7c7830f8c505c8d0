import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { describeError } from '../runtime/errors.js'
import { withoutSecrets } from '../runtime/secret.js'
import { SECRET_VARIABLE } from './flags.js'

const KILL_AFTER_MS = 5000
const LOOK_INTERVAL_MS = 20
/** A run is a process group, so that a script's children end with it. Windows has none. */
const HAS_GROUPS = process.platform !== 'win32'
/** Reads a run's id. Its input then ends only when this process dies, as by SIGKILL. */
const GUARD = 'read run && { read _; kill -s KILL -- -$run; }'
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
  // Without it, the run of a process that was killed would go on beside that of the next start.
  const guard = spawn('/bin/sh', ['-c', GUARD], {
    env: {},
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  })
  for (const each of [guard, guard.stdin]) each?.on('error', () => {})
  try {
    const child = await start(command)
    guard.stdin?.write(`${child.pid}\n`)
    const [code, killedBy] = await once(child, 'exit', { signal }).catch(() => end(child))
    // Many programs answer SIGTERM with status 0, their work undone.
    signal.throwIfAborted()
    if (code === 0) return
    const ending = code === null ? `was ended by ${killedBy}` : `exited with status ${code}`
    throw new Error(`${command[0]} ${ending}`)
  } finally {
    guard.kill('SIGKILL')
  }
}

async function end(child: ChildProcess): Promise<unknown[]> {
  const exit = once(child, 'exit')
  const killAtMs = performance.now() + KILL_AFTER_MS
  signalRun(child, 'SIGTERM')
  while (signalRun(child, 0) && performance.now() < killAtMs) await sleep(LOOK_INTERVAL_MS)
  signalRun(child, 'SIGKILL')
  return exit
}

/** False if nothing of the run is left. */
function signalRun({ pid }: ChildProcess, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill((HAS_GROUPS ? -1 : 1) * Number(pid), signal)
  } catch {
    return false
  }
}

/** `spawn` throws some failures and emits others. */
async function start([program, ...args]: string[]): Promise<ChildProcess> {
  try {
    const child = spawn(program, args, {
      env: childEnvironment(),
      detached: HAS_GROUPS,
      stdio: ['ignore', process.stderr, process.stderr],
    })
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

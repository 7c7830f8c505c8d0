// A program that this process started could not be made known to a guard before it runs, and a SIGKILL in
// between would leave it running beside the run of the next start. So the guard starts it. The guard is
// no shell, which would drop some variables and hide why a start failed.
import { spawn } from 'node:child_process'
import { on, once } from 'node:events'

/** A run is a process group, so that a script's children end with it. Windows has none. */
const HAS_GROUPS = process.platform !== 'win32'

/** It is told what to start, and reports the start and the end. It ends the run if it loses its parent. */
const GUARD = `
process.title = 'run guard'
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => {})
const tell = (news) => process.send(news, () => {})
const fail = ({ code, message }) => tell({ fault: { code, message } })
process.on('message', ({ program, args, env, detached }) => {
  if (!process.connected) return
  try {
    const stdio = ['ignore', 'inherit', 'inherit']
    const run = require('node:child_process').spawn(program, args, { env, detached, stdio })
    run.on('error', fail).on('exit', (code, killedBy) => tell({ code, killedBy }))
    if (run.pid === undefined) return
    tell({ pid: run.pid })
    process.on('disconnect', () => {
      try { process.kill(detached ? -run.pid : run.pid, 'SIGKILL') } finally { process.exit() }
    })
  } catch (error) {
    fail(error)
  }
})`

export interface Ending {
  code: number | null
  killedBy: NodeJS.Signals | null
}

export interface GuardedRun {
  /** Undefined if the guard was ended first. */
  ending: Promise<Ending | undefined>
  /** False if nothing of the run is left. */
  signal(signal: NodeJS.Signals | 0): boolean
  /** From now on, what is left of the run outlives this process. */
  release(): void
}

/**
 * Starts a program that writes to this process's stderr, and dies with this process.
 *
 * @throws With the system's `code`, if it cannot be started.
 */
export async function startGuarded(
  [program, ...args]: string[],
  env: NodeJS.ProcessEnv,
): Promise<GuardedRun> {
  const guard = spawn(process.execPath, ['-e', GUARD], {
    env: Object.fromEntries(Object.entries(env).filter(([name]) => !name.startsWith('NODE_'))),
    detached: HAS_GROUPS,
    stdio: ['ignore', process.stderr, process.stderr, 'ipc'],
  })
  await once(guard, 'spawn').catch((cause) => {
    throw new Error(`its guard needs ${process.execPath}, which gives ${cause.code}`, { cause })
  })
  const reports = on(guard, 'message', { close: ['disconnect'] })
  const nextReport = async () => (await reports.next()).value?.[0]
  const release = (): void => void guard.kill('SIGKILL')
  guard.send({ program, args, env, detached: HAS_GROUPS }, () => {})
  const { pid, fault = { message: 'its guard was ended' } } = (await nextReport()) ?? {}
  if (pid === undefined) {
    release()
    throw Object.assign(new Error(), fault)
  }
  return { ending: nextReport(), signal: (signal) => signalRun(pid, signal), release }
}

function signalRun(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(HAS_GROUPS ? -pid : pid, signal)
  } catch {
    return false
  }
}

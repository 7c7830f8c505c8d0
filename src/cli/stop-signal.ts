import { constants } from 'node:os'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { printError } from './output.js'

/** Stopping is the normal end of an endless job, and leaves a finite one unfinished. */
export type Job = 'finite' | 'endless'

/** How long, after a signal, a reader of the output may take before it counts as stalled. */
const STALL_MS = 1_000
/** npm passes on a Ctrl-C that the terminal has already delivered, so it can arrive twice. */
const ECHO_MS = 1_000
const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

const stopping = new AbortController()
const waitingWrites = new Set<(reason: unknown) => void>()
let job: Job | undefined
let received: NodeJS.Signals | undefined

onceStopped(() => {
  const stalled = new DOMException('The output is not being read', 'AbortError')
  setInterval(() => {
    for (const giveUp of waitingWrites) giveUp(stalled)
  }, STALL_MS).unref()
})

/** Aborts at the first Ctrl-C, SIGTERM or hang-up. A later one ends the process the usual way. */
export function stopSignal(kind: Job): AbortSignal {
  if (job === undefined) for (const name of SIGNALS) process.on(name, stop)
  job = kind
  return stopping.signal
}

/** As `stopSignal`, and also aborts when stdout fails, as it does once `head` has had enough. */
export function stopOrClosedOutput(job: Job): AbortSignal {
  const controller = new AbortController()
  stopSignal(job)
  onceStopped(() => controller.abort())
  process.stdout.on('error', (error) => {
    if (!isClosedPipe(error) && !controller.signal.aborted) {
      printError(`Cannot write the output: ${error.message}`)
      process.exitCode = 1
    }
    controller.abort()
  })
  return controller.signal
}

/** Resolves once the system has taken every byte. After a signal it waits only briefly. */
export function writeOutput(data: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    waitingWrites.add(reject)
    process.stdout.write(data, (error) => {
      waitingWrites.delete(reject)
      if (error) reject(error)
      else resolve()
    })
  })
}

export function isClosedPipe(error: unknown): boolean {
  const { code } = error as NodeJS.ErrnoException
  return code === 'EPIPE' || code === 'ECONNRESET'
}

function onceStopped(listener: () => void): void {
  if (stopping.signal.aborted) listener()
  else stopping.signal.addEventListener('abort', listener)
}

/**
 * Call it when the command has saved its state. After a signal, earlier or yet to come, the process
 * ends as soon as its output is out, or has stalled.
 */
export async function endAfterSignal(): Promise<void> {
  onceStopped(() => {
    // Unreferenced: with nothing left to write, the process ends by itself sooner.
    setTimeout(() => process.exit(), STALL_MS).unref()
    if (job === 'finite') process.once('exit', raiseAgain)
  })
  // Ctrl-C also ends the program that feeds us, and the end of the input can be noticed first.
  await nextTurn()
  await nextTurn()
}

function stop(name: NodeJS.Signals): void {
  received ??= name
  setTimeout(() => {
    for (const each of SIGNALS) process.off(each, stop)
  }, ECHO_MS).unref()
  stopping.abort()
}

/** A shell leaves its loop or script only for a child that the signal killed, not for a status. */
function raiseAgain(): void {
  const name = received as NodeJS.Signals
  // For a container's first process, which the system shields from its own signal.
  process.exitCode = 128 + constants.signals[name]
  process.removeAllListeners(name).kill(process.pid, name)
}

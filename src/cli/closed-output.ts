import { printError } from './output.js'
import { type Job, onceStopped, STALL_MS, stopSignal } from './stop-signal.js'

const waitingWrites = new Set<(reason: unknown) => void>()

onceStopped(() => {
  const stalled = new DOMException('The output is not being read', 'AbortError')
  setInterval(() => {
    for (const giveUp of waitingWrites) giveUp(stalled)
  }, STALL_MS).unref()
})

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

import { printError } from './output.js'
import { stopSignal } from './stop-signal.js'

/** As `stopSignal`, and also aborts when stdout fails, as it does once `head` has had enough. */
export function stopOrClosedOutput(): AbortSignal {
  const controller = new AbortController()
  stopSignal().addEventListener('abort', () => controller.abort())
  process.stdout.on('error', ({ code, message }: NodeJS.ErrnoException) => {
    if (code !== 'EPIPE' && !controller.signal.aborted) {
      printError(`Cannot write the output: ${message}`)
      process.exitCode = 1
    }
    controller.abort()
  })
  return controller.signal
}

/** npm passes on a Ctrl-C that the terminal has already delivered, so it can arrive twice. */
const ECHO_MS = 1_000

/** Aborts at the first Ctrl-C or SIGTERM. A later one ends the process the usual way. */
export function stopSignal(): AbortSignal {
  const controller = new AbortController()
  const stop = (): void => {
    setTimeout(() => process.off('SIGINT', stop).off('SIGTERM', stop), ECHO_MS).unref()
    controller.abort()
  }
  process.on('SIGINT', stop).on('SIGTERM', stop)
  return controller.signal
}

export interface Deadline {
  timeoutMs: number
  /** The subject of the error's message, which ends in "took over N ms". */
  what: string
  /** Ends the wait sooner, with its own reason. */
  signal?: AbortSignal
  /** Returns a function that cancels. Default: `setTimeout`. */
  setTimer?(callback: () => void, delayMs: number): () => void
}

/**
 * Runs `work` with a signal that aborts at the deadline, and rejects then whether or not `work`
 * heeds it. Unlike `AbortSignal.timeout`, it leaves no timer, and never aborts work that has ended.
 */
export function withDeadline<Result>(
  { timeoutMs, what, signal, setTimer = systemTimer }: Deadline,
  work: (signal: AbortSignal) => Result | Promise<Result>,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted()
    const controller = new AbortController()
    const giveUp = (reason: unknown): void => {
      cleanUp()
      reject(reason)
      controller.abort(reason)
    }
    const onAbort = (): void => giveUp(signal?.reason)
    const cancelTimer = setTimer(() => giveUp(timeoutError(what, timeoutMs)), timeoutMs)
    const cleanUp = (): void => {
      cancelTimer()
      signal?.removeEventListener('abort', onAbort)
    }
    signal?.addEventListener('abort', onAbort)
    const run = async (): Promise<Result> => work(controller.signal)
    run().finally(cleanUp).then(resolve, reject)
  })
}

export function timeoutError(what: string, timeoutMs: number, hint?: string): Error {
  const text = `${what} took over ${timeoutMs} ms`
  return new DOMException(hint ? `${text}. ${hint}` : text, 'TimeoutError')
}

function systemTimer(callback: () => void, delayMs: number): () => void {
  const timer = setTimeout(callback, delayMs)
  return () => clearTimeout(timer)
}

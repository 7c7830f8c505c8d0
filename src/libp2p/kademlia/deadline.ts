import { setMaxListeners, TimeoutError } from '@libp2p/interface'

/** Runs `work` with a signal that aborts with `signal`, or after `timeoutMs`. Leaves no timer. */
export async function withDeadline<Result>(
  { signal, timeoutMs, what }: { signal?: AbortSignal; timeoutMs: number; what: string },
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  signal?.throwIfAborted()
  const controller = new AbortController()
  const forward = (): void => controller.abort(signal?.reason)
  const timer = setTimeout(() => {
    controller.abort(new TimeoutError(`${what} took more than ${timeoutMs} ms`))
  }, timeoutMs)
  setMaxListeners(Infinity, controller.signal)
  signal?.addEventListener('abort', forward)
  try {
    return await work(controller.signal)
  } catch (error) {
    // libp2p replaces the reason with errors of its own, which hide a timeout.
    controller.signal.throwIfAborted()
    throw error
  } finally {
    clearTimeout(timer)
    signal?.removeEventListener('abort', forward)
  }
}

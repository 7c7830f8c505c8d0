const watchers = new WeakMap<AbortSignal, Set<() => void>>()

/**
 * Returns a function that stops watching. All watchers of a signal share one listener, since many
 * calls tend to share a signal, and Node warns past ten listeners.
 */
export function watchSignal(signal: AbortSignal, onAbort: () => void): () => void {
  const callbacks = watchers.get(signal) ?? new Set()
  if (callbacks.size === 0) {
    watchers.set(signal, callbacks)
    signal.addEventListener('abort', tellWatchers)
  }
  callbacks.add(onAbort)
  return () => {
    callbacks.delete(onAbort)
    if (callbacks.size === 0) signal.removeEventListener('abort', tellWatchers)
  }
}

function tellWatchers(this: AbortSignal): void {
  for (const onAbort of watchers.get(this) ?? []) onAbort()
}

/** Fires with the first of the two. Its listeners stay, so neither signal may be long-lived. */
export function eitherSignal(first: AbortSignal, second: AbortSignal | undefined): AbortSignal {
  if (second === undefined) return first
  const either = new AbortController()
  for (const signal of [first, second]) {
    if (signal.aborted) either.abort(signal.reason)
    else signal.addEventListener('abort', () => either.abort(signal.reason))
  }
  return either.signal
}

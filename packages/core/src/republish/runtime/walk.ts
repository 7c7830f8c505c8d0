import type { ContentHash, Hashes } from '../ports.js'
import { type Context, SLICE } from './context.js'
import { timeoutError } from './timers.js'

/** Generous, since a list may filter out a great many entries between two that it yields. */
export const STALL_TIMEOUT_MS = 10 * 60_000

type Visit = (hash: ContentHash) => void

/** Visits a list of any length, letting the event loop turn on the way. Throws once stopped. */
export async function walk(context: Context, hashes: Hashes, visit: Visit): Promise<void> {
  let visited = 0
  for await (const hash of hashes) {
    context.scheduler.signal.throwIfAborted()
    visit(hash)
    if (++visited % SLICE === 0) await context.timers.nextTurn()
  }
}

/** As `walk`, for a port's list: it also throws when that stops yielding. */
export function walkUnlessStalled(context: Context, hashes: Hashes, visit: Visit): Promise<void> {
  return new Promise((resolve, reject) => {
    let stalled: Error | undefined
    let hasMoved = false
    const watch = (): (() => void) =>
      context.timers.after(STALL_TIMEOUT_MS, () => {
        if (hasMoved) {
          hasMoved = false
          stopWatching = watch()
        } else {
          stalled = timeoutError('The next hash of a list', STALL_TIMEOUT_MS)
          reject(stalled)
        }
      })
    let stopWatching = watch()
    const visitUnlessAbandoned: Visit = (hash) => {
      if (stalled) throw stalled
      hasMoved = true
      visit(hash)
    }
    walk(context, hashes, visitUnlessAbandoned)
      .finally(() => stopWatching())
      .then(resolve, reject)
  })
}

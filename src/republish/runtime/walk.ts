import type { ContentHash, Hashes } from '../ports.js'
import { type Context, SLICE } from './context.js'

/** Visits a list of any length, letting the event loop turn on the way. Throws once stopped. */
export async function walk(
  context: Context,
  hashes: Hashes,
  visit: (hash: ContentHash) => void,
): Promise<void> {
  let visited = 0
  for await (const hash of hashes) {
    context.scheduler.signal.throwIfAborted()
    visit(hash)
    if (++visited % (4 * SLICE) === 0) await context.timers.nextTurn()
  }
}

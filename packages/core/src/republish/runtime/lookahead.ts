import type { ContentHash } from '../ports.js'
import type { Context } from './context.js'
import { knownReceivers } from './router.js'

/** An `admit` for one drain: takes hashes early until a receiver would get too many records. */
export function admitWhileBatchesFit(
  context: Context,
): (hash: ContentHash, isDue: boolean) => boolean {
  const { replicas, lookaheadRecords } = context.timing
  const records = new Map<string, number>()
  const uncounted: ContentHash[] = []
  let mostRecords = 0
  let unrouted = 0

  function count(hash: ContentHash): void {
    const receivers = knownReceivers(context, hash, replicas)
    // It could go to anyone, so it counts against everyone.
    if (!receivers) unrouted++
    for (const receiver of receivers ?? []) {
      const total = (records.get(receiver) ?? 0) + 1
      records.set(receiver, total)
      mostRecords = Math.max(mostRecords, total)
    }
  }

  return (hash, isDue) => {
    // Due hashes are counted only once it matters: a drain deep in a backlog never gets that far.
    uncounted.push(hash)
    if (isDue) return true
    for (const waiting of uncounted.splice(0)) count(waiting)
    return mostRecords + unrouted <= lookaheadRecords
  }
}

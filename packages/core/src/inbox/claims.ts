import type { MessageId } from '../dedup/config.js'
import type { Claim, Verdict } from './seen-store.js'

/** Not `async`: with many messages in flight, each promise saved shows in the collector's time. */
export function handleClaimed(
  claim: Claim,
  ids: MessageId[],
  handler: () => unknown,
): void | Promise<void> {
  let result: unknown
  try {
    result = handler()
  } catch (error) {
    return releaseAndThrow(claim, ids, error)
  }
  if (typeof (result as PromiseLike<unknown> | undefined)?.then !== 'function')
    return claim.commit(ids)
  return Promise.resolve(result).then(
    () => claim.commit(ids),
    (error) => releaseAndThrow(claim, ids, error),
  )
}

async function releaseAndThrow(claim: Claim, ids: MessageId[], error: unknown): Promise<never> {
  await claim.release(ids)
  throw error
}

/** Gives back the ids claimed after the first busy one, and returns verdicts that call them busy. */
export async function releaseAfterBusy(claim: Claim, ids: MessageId[]): Promise<Verdict[]> {
  const firstBusy = claim.verdicts.indexOf('busy')
  if (firstBusy === -1) return claim.verdicts
  const isLate = (place: number): boolean =>
    place > firstBusy && claim.verdicts[place] === 'claimed'
  await claim.release(ids.filter((_, place) => isLate(place)))
  return claim.verdicts.map((verdict, place) => (isLate(place) ? 'busy' : verdict))
}

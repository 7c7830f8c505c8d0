import { checkId, type MessageId } from '../dedup/config.js'
import type { InboxOutcome } from './inbox-types.js'
import type { Verdict } from './seen-store.js'

/** The ids of HTTP routes' keys start so, and no message's may. */
export const ROUTE_ID_PREFIX = 'softstate:route:'

/** Bytes are copied, since a caller may reuse its buffer while the handler runs. */
export function ownCopy(id: MessageId): MessageId {
  checkId(id)
  if (typeof id !== 'string') return new Uint8Array(id)
  if (!id.startsWith(ROUTE_ID_PREFIX)) return id
  throw new RangeError(`id must not start with ${ROUTE_ID_PREFIX}, as the keys of HTTP routes do`)
}

interface DistinctIds {
  ids: MessageId[]
  /** For each of `ids`, where its first copy stands in the batch. */
  firstIndexes: number[]
  /** For each id of the batch, where it stands in `ids`. */
  positions: number[]
}

export function distinctIds(batch: readonly MessageId[]): DistinctIds {
  if (!Array.isArray(batch)) throw new TypeError('ids must be an array')
  const distinct: DistinctIds = { ids: [], firstIndexes: [], positions: [] }
  const positionOfString = new Map<string, number>()
  const positionOfBytes = new Map<string, number>()
  for (let index = 0; index < batch.length; index++) {
    const id = ownCopy(batch[index])
    const positionOf = typeof id === 'string' ? positionOfString : positionOfBytes
    const key = typeof id === 'string' ? id : Reflect.apply(String.fromCharCode, null, id)
    let position = positionOf.get(key)
    if (position === undefined) {
      position = distinct.ids.push(id) - 1
      distinct.firstIndexes.push(index)
      positionOf.set(key, position)
    }
    distinct.positions.push(position)
  }
  return distinct
}

/** An outcome for each message. A later copy of an id that was handled is a duplicate. */
export function outcomesOf(verdicts: Verdict[], positions?: number[]): InboxOutcome[] {
  // Not `map`, whose array changes its kind once optimised, so that its callers are compiled again.
  const outcomes: InboxOutcome[] = []
  for (const verdict of verdicts) outcomes.push(verdict === 'claimed' ? 'handled' : verdict)
  if (positions === undefined) return outcomes
  return positions.map((position) => {
    const outcome = outcomes[position]
    if (outcome === 'handled') outcomes[position] = 'duplicate'
    return outcome
  })
}

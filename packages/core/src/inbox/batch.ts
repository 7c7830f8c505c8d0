import { checkId, type MessageId } from '../dedup/config.js'

/** Bytes are copied, since a caller may reuse its buffer while the handler runs. */
export function ownCopy(id: MessageId): MessageId {
  checkId(id)
  return typeof id === 'string' ? id : new Uint8Array(id)
}

interface DistinctIds {
  ids: MessageId[]
  /** For each of `ids`, where its first copy stands in the batch. */
  firstIndexes: number[]
  /** For each id of the batch, where it stands in `ids`. */
  places: number[]
}

export function distinctIds(batch: readonly MessageId[]): DistinctIds {
  if (!Array.isArray(batch)) throw new TypeError('ids must be an array')
  const distinct: DistinctIds = { ids: [], firstIndexes: [], places: [] }
  const placeOfString = new Map<string, number>()
  const placeOfBytes = new Map<string, number>()
  for (let index = 0; index < batch.length; index++) {
    const id = ownCopy(batch[index])
    const placeOf = typeof id === 'string' ? placeOfString : placeOfBytes
    const key = typeof id === 'string' ? id : Reflect.apply(String.fromCharCode, null, id)
    let place = placeOf.get(key)
    if (place === undefined) {
      place = distinct.ids.push(id) - 1
      distinct.firstIndexes.push(index)
      placeOf.set(key, place)
    }
    distinct.places.push(place)
  }
  return distinct
}

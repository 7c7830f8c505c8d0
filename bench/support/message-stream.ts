import { distinctRandom } from './ids.js'

/** Far enough back that the first copy is no longer in flight, which the peers could not tell. */
const NEAREST_REPEAT = 5000
const REPEAT_SPAN = 10_000

/** Numbers for `idsOf`: once under way, two new ones to one recent repeat. */
export function messageNumbers(count: number): { numbers: Uint32Array; isNew: Uint8Array } {
  const random = distinctRandom()
  const isNew = new Uint8Array(count)
  let newCount = 0
  const numbers = new Uint32Array(count).map((_, at) => {
    isNew[at] = newCount < NEAREST_REPEAT + REPEAT_SPAN || random() < 2 / 3 ? 1 : 0
    if (isNew[at]) return newCount++
    return newCount - NEAREST_REPEAT - Math.floor(random() * REPEAT_SPAN)
  })
  return { numbers, isNew }
}

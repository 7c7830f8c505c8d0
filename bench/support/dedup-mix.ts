import { liveBytes } from '../../test/support/live-bytes.js'
import type { Measurement } from '../row.js'
import { distinctRandom, type Id, type IdKind, idsOf, keyOf, range } from './ids.js'

const BATCH_IDS = 250
const WARM_UP_IDS = 90_000
/** A repeat is one of this many latest ids, which every contender still holds. */
const RECENT_IDS = 500

export const RETENTION_MS = 3_600_000

/** Returns true for a new id. */
export type Mark = (id: Id) => boolean

/** Takes one id at a time, or a batch. */
type Contender = Mark | { markBatch(ids: Id[]): boolean[] }
type MarkAll = (ids: Id[], answers: Uint8Array, first: number) => void

export interface Workload {
  kind: IdKind
  cap: number
  /** How many ids go in before the timing starts. Default: the cap. */
  fill?: number
  /** How many ids are timed. Default: 600,000. */
  timed?: number
  /** The share of new ids that may be called duplicates. Default: none. */
  allowedErrorRate?: number
}

/** Adapts a peer that takes only strings. */
export function byString(kind: IdKind, mark: (key: string) => boolean): Mark {
  return kind === 'strings' ? (mark as Mark) : (id) => mark(keyOf(id as Buffer))
}

/** Fills a set, then times two new ids to one recent repeat, and checks every answer. */
export async function measureMix(
  workload: Workload,
  create: () => Contender,
): Promise<Measurement> {
  const { kind, cap, fill = cap, timed = 600_000, allowedErrorRate = 0 } = workload
  const bytesBefore = await liveBytes()
  const arrayBytesBefore = process.memoryUsage().arrayBuffers
  const mark = markAllWith(create())
  const unread = new Uint8Array(BATCH_IDS)
  for (let first = 0; first < fill; first += BATCH_IDS) {
    mark(idsOf(kind, range(first, BATCH_IDS)), unread, 0)
  }
  // Twice, so that the compiler has finished with the loop around the contender too.
  runMix(mark, kind, fill, WARM_UP_IDS)
  runMix(mark, kind, fill + WARM_UP_IDS, WARM_UP_IDS)
  const { ms, errorRate } = runMix(mark, kind, fill + 2 * WARM_UP_IDS, timed)
  if (errorRate > allowedErrorRate) throw new Error(`${errorRate} of the new ids were dropped`)
  const bytes = (await liveBytes()) - bytesBefore
  const arrayBytes = process.memoryUsage().arrayBuffers - arrayBytesBefore
  // Keeps the set alive until it has been weighed.
  mark([], unread, 0)
  return {
    metrics: {
      nsPerId: (ms * 1e6) / timed,
      // A small set is lost among the compiled code.
      ...(cap >= 1_000_000 && { bytesPerId: bytes / cap }),
      ...(allowedErrorRate > 0 && {
        errorPercent: 100 * errorRate,
        bitsPerId: (8 * arrayBytes) / cap,
      }),
    },
  }
}

function runMix(mark: MarkAll, kind: IdKind, firstNumber: number, count: number) {
  const random = distinctRandom()
  const isNew = new Uint8Array(count)
  let newCount = 0
  const numbers = new Uint32Array(count).map((_, at) => {
    isNew[at] = at === 0 || random() < 2 / 3 ? 1 : 0
    if (isNew[at]) return firstNumber + newCount++
    return firstNumber + newCount - 1 - Math.floor(random() * Math.min(newCount, RECENT_IDS))
  })
  const batches = Array.from({ length: count / BATCH_IDS }, (_, at) =>
    idsOf(kind, numbers.subarray(at * BATCH_IDS, (at + 1) * BATCH_IDS)),
  )
  const answers = new Uint8Array(count).fill(0)
  // Else the contender would pay for moving the input out of the young generation.
  gc?.()

  const startMs = performance.now()
  for (const [at, ids] of batches.entries()) mark(ids, answers, at * BATCH_IDS)
  const ms = performance.now() - startMs

  // A Bloom filter does not store an id that it wrongly drops, so that id's repeat may pass.
  const dropped = new Set(numbers.filter((_, at) => isNew[at] > answers[at]))
  if (numbers.some((number, at) => answers[at] > isNew[at] && !dropped.has(number))) {
    throw new Error('A repeat was called new')
  }
  return { ms, errorRate: dropped.size / newCount }
}

function markAllWith(contender: Contender): MarkAll {
  if (typeof contender === 'function') {
    return (ids, answers, first) => {
      for (let at = 0; at < ids.length; at++) answers[first + at] = contender(ids[at]) ? 1 : 0
    }
  }
  return (ids, answers, first) => {
    const fresh = contender.markBatch(ids)
    for (let at = 0; at < ids.length; at++) answers[first + at] = fresh[at] ? 1 : 0
  }
}

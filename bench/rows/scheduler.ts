import { liveBytes } from '../../test/support/live-bytes.js'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { built } from '../support/built.js'
import { distinctRandom, keyOf, multihashes } from '../support/ids.js'

const MINUTE_MS = 60_000
const CYCLE_MS = 40 * MINUTE_MS

interface Scheduler {
  size: number
  seedColdStart(hashes: Iterable<Uint8Array>): unknown
  scheduleSteady(hash: Uint8Array): void
  drainCycle(): Uint8Array[]
}

type Create = (now: () => number, random: () => number) => Scheduler

/** Seeds, reschedules every other hash, then drains and reschedules each minute of two cycles. */
async function measureCycles(count: number, create: Create): Promise<Measurement> {
  const bytesBefore = await liveBytes()
  let nowMs = 0
  let drained = 0
  let orderDigest = 0
  const startMs = performance.now()
  const scheduler = create(() => nowMs, distinctRandom())
  scheduler.seedColdStart(multihashes(count))
  for (const hash of multihashes(count, 2)) scheduler.scheduleSteady(hash)
  while (drained < 2 * count && nowMs < 3 * CYCLE_MS) {
    nowMs += MINUTE_MS
    for (const hash of scheduler.drainCycle()) {
      orderDigest = (Math.imul(orderDigest, 31) + hash[2] + hash[33]) | 0
      scheduler.scheduleSteady(hash)
      drained++
    }
  }
  const seconds = (performance.now() - startMs) / 1000
  const bytesPerHash = ((await liveBytes()) - bytesBefore) / count
  if (scheduler.size !== count || drained < 2 * count) throw new Error('Hashes are missing')
  return { metrics: { seconds, bytesPerHash }, answer: `${drained} ${orderDigest}` }
}

async function softstate(count: number): Promise<Measurement> {
  const { RepublishScheduler } = await built()
  return measureCycles(count, (now, random) => new RepublishScheduler({ now, random }))
}

/** A queue entry is a tombstone when the map holds another time for its key. */
async function flatqueue(count: number): Promise<Measurement> {
  const { default: FlatQueue } = await import('flatqueue')
  return measureCycles(count, (now, random) => {
    const queue = new FlatQueue<string>()
    const dueTimes = new Map<string, number>()
    const schedule = (key: string, dueAtMs: number) => {
      dueTimes.set(key, dueAtMs)
      queue.push(key, dueAtMs)
    }
    return {
      get size() {
        return dueTimes.size
      },
      seedColdStart(hashes) {
        for (const hash of hashes) {
          const key = keyOf(hash as Buffer)
          if (!dueTimes.has(key)) schedule(key, now() + random() * CYCLE_MS)
        }
      },
      scheduleSteady(hash) {
        schedule(keyOf(hash as Buffer), now() + 30 * MINUTE_MS + random() * 20 * MINUTE_MS)
      },
      drainCycle() {
        const due: Buffer[] = []
        while ((queue.peekValue() ?? Infinity) <= now()) {
          const dueAtMs = queue.peekValue()
          const key = queue.pop() as string
          if (dueTimes.get(key) !== dueAtMs) continue
          dueTimes.delete(key)
          due.push(Buffer.from(key, 'latin1'))
        }
        return due
      },
    }
  })
}

const memory = { metric: 'bytesPerHash', unit: 'B' }

export const schedulerRows: Row[] = [
  {
    name: 'scheduler-1m',
    contenders: { softstate: () => softstate(1_000_000), flatqueue: () => flatqueue(1_000_000) },
    figures: [
      reading('Scheduler, 1,000,000 hashes: time', { metric: 'seconds', unit: 's' }),
      advantage('Scheduler, 1,000,000 hashes: against flatqueue', {
        metric: 'seconds',
        peer: 'flatqueue',
        atLeast: 3,
      }),
      reading('Scheduler, 1,000,000 hashes: memory a hash', { ...memory, atMost: 70 }),
      reading('Scheduler, 1,000,000 hashes: the same for flatqueue', {
        ...memory,
        of: 'flatqueue',
      }),
    ],
  },
  {
    name: 'scheduler-10m',
    maxRounds: 1,
    contenders: { softstate: () => softstate(10_000_000) },
    figures: [
      reading('Scheduler, 10,000,000 hashes: time', { metric: 'seconds', unit: 's' }),
      reading('Scheduler, 10,000,000 hashes: memory a hash', memory),
    ],
  },
]

import { advantage, type Measurement, type Row, reading } from '../row.js'
import { built } from '../support/built.js'
import { byString, measureMix, RETENTION_MS, type Workload } from '../support/dedup-mix.js'
import { type IdKind, idsOf, range } from '../support/ids.js'

const MILLION = 1_000_000

interface Cache {
  has(key: string): boolean
  set(key: string, value: true): unknown
}

async function softstate(workload: Workload, inBatches = false): Promise<Measurement> {
  const { Deduplicator } = await built()
  return measureMix(workload, () => {
    const seen = new Deduplicator({ maxTrackedMessages: workload.cap, retentionMs: RETENTION_MS })
    return inBatches ? { markBatch: (ids) => seen.markSeenBatch(ids) } : (id) => seen.markSeen(id)
  })
}

/** `has` moves nothing, so it is each peer's cheapest question. */
function peer(workload: Workload, create: () => Cache): Promise<Measurement> {
  return measureMix(workload, () => {
    const cache = create()
    return byString(workload.kind, (key) => {
      if (cache.has(key)) return false
      cache.set(key, true)
      return true
    })
  })
}

async function lruCache(workload: Workload, ttl?: number): Promise<Measurement> {
  const { LRUCache } = await import('lru-cache')
  return peer(workload, () => new LRUCache<string, true>({ max: workload.cap, ttl }))
}

function againstCaches(capName: string, cap: number, kind: IdKind): Row {
  // Long enough to replace every id, and so to take in the rehash that a churning Map needs.
  const workload = { kind, cap, timed: Math.max(900_000, 1.6 * cap) }
  const title = `Exact, cap ${cap.toLocaleString('en-US')}, ${kind}`
  const speed = (name: string, atLeast: number) =>
    advantage(`${title}: against ${name}`, { metric: 'nsPerId', peer: name, atLeast })
  const batchSpeed = (name: string, atLeast: number) =>
    advantage(`${title}, in batches: against ${name}`, {
      metric: 'nsPerId',
      ours: 'softstate in batches',
      peer: name,
      atLeast,
    })
  const memory = { metric: 'bytesPerId', unit: 'B' }
  return {
    name: `exact-${capName}-${kind}`,
    contenders: {
      softstate: () => softstate(workload),
      'softstate in batches': () => softstate(workload, true),
      'lru-cache with a TTL': () => lruCache(workload, RETENTION_MS),
      'lru-cache': () => lruCache(workload),
      async mnemonist() {
        const { LRUMap } = await import('mnemonist')
        return peer(workload, () => new LRUMap<string, true>(cap))
      },
      async 'quick-lru'() {
        const { default: QuickLRU } = await import('quick-lru')
        return peer(workload, () => new QuickLRU<string, true>({ maxSize: cap }))
      },
    },
    figures: [
      reading(`${title}: time an id`, { metric: 'nsPerId', unit: 'ns' }),
      speed('lru-cache with a TTL', cap === MILLION ? 3 : 1),
      ...['lru-cache', 'mnemonist', 'quick-lru'].map((name) => speed(name, 1)),
      cap === MILLION ? batchSpeed('lru-cache with a TTL', 3) : batchSpeed('quick-lru', 1),
      ...(cap === MILLION
        ? [
            reading(`${title}: memory an id`, { ...memory, atMost: 85 }),
            reading(`${title}: the same for lru-cache with a TTL`, {
              ...memory,
              of: 'lru-cache with a TTL',
            }),
          ]
        : []),
    ],
  }
}

const twentyMillion: Row = {
  name: 'exact-20m',
  contenders: {
    '20,000,000': () => softstate({ kind: 'bytes', cap: 20 * MILLION }),
    '1,000,000': () => softstate({ kind: 'bytes', cap: MILLION }),
  },
  figures: Object.entries({ time: 'nsPerId', memory: 'bytesPerId' }).map(([cost, metric]) => ({
    label: `Exact, cap 20,000,000, bytes: ${cost} an id, over that at 1,000,000`,
    unit: '×',
    atMost: 2,
    value: (round) => round['20,000,000'][metric] / round['1,000,000'][metric],
  })),
}

const growth: Row = {
  name: 'exact-growth',
  contenders: {
    async softstate() {
      const { Deduplicator } = await built()
      const seen = new Deduplicator({ maxTrackedMessages: MILLION })
      let longestMs = 0
      for (let first = 0; first < MILLION; first += 1000) {
        for (const id of idsOf('strings', range(first, 1000))) {
          const startMs = performance.now()
          seen.markSeen(id)
          longestMs = Math.max(longestMs, performance.now() - startMs)
        }
      }
      if (seen.trackedCount() !== MILLION) throw new Error('Ids are missing')
      return { metrics: { longestMs } }
    },
  },
  figures: [
    reading('Exact: longest call while growing to 1,000,000', {
      metric: 'longestMs',
      unit: 'ms',
      atMost: 50,
    }),
  ],
}

export const exactRows: Row[] = [
  againstCaches('1m', MILLION, 'strings'),
  againstCaches('1m', MILLION, 'bytes'),
  againstCaches('1k', 1000, 'strings'),
  againstCaches('1k', 1000, 'bytes'),
  twentyMillion,
  growth,
]

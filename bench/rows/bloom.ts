import { advantage, type Row, reading } from '../row.js'
import { built } from '../support/built.js'
import { byString, measureMix, RETENTION_MS } from '../support/dedup-mix.js'
import type { IdKind } from '../support/ids.js'

const CAP = 1_000_000
const RATE = 0.01

function againstFilters(kind: IdKind): Row {
  // Filled until every generation of both contenders is in use, where they err the most.
  const workload = { kind, cap: CAP, fill: 1_200_000, allowedErrorRate: 2 * RATE }
  const title = `Bloom, 1,000,000 at 1%, ${kind}`
  return {
    name: `bloom-${kind}`,
    contenders: {
      async softstate() {
        const { Deduplicator } = await built()
        return measureMix(workload, () => {
          const seen = new Deduplicator({
            mode: 'bloom',
            maxTrackedMessages: CAP,
            retentionMs: RETENTION_MS,
            falsePositiveRate: RATE,
          })
          return (id) => seen.markSeen(id)
        })
      },
      // Three full filters hold the cap while the fourth fills. They read no clock.
      async bloomfilter() {
        const { BloomFilter } = await import('bloomfilter')
        const idsEach = Math.ceil(CAP / 3)
        return measureMix(workload, () => {
          const filters = Array.from({ length: 4 }, () =>
            BloomFilter.withTargetError(idsEach, RATE / 4),
          )
          let count = 0
          return byString(kind, (key) => {
            for (const filter of filters) if (filter.test(key)) return false
            if (count++ === idsEach) {
              filters.unshift(...filters.splice(-1))
              filters[0].buckets.fill(0)
              count = 1
            }
            filters[0].add(key)
            return true
          })
        })
      },
    },
    figures: [
      reading(`${title}: time an id`, { metric: 'nsPerId', unit: 'ns' }),
      advantage(`${title}: against bloomfilter`, {
        metric: 'nsPerId',
        peer: 'bloomfilter',
        atLeast: 3,
      }),
      {
        label: `${title}: memory an id`,
        unit: 'bits',
        atMost: 20,
        value: (round) => round.softstate.bitsPerId,
      },
      reading(`${title}: new ids dropped`, { metric: 'errorPercent', unit: '%', atMost: 1 }),
    ],
  }
}

export const bloomRows: Row[] = [againstFilters('strings'), againstFilters('bytes')]

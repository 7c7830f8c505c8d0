import type { ShareReport } from '../../src/status/kinds/share.js'

export type Sample = ShareReport['process'] & { answerMs: number; overdue: number }

const MB = 1e6

const median = (values: number[]): number => values.sort((a, b) => a - b)[values.length >> 1]
const lowest = (values: number[]): number => Math.min(...values)

/** The heap's lowest point is what a collection left, so it shows a leak through the sawtooth. */
const MEASURES = [
  { name: 'resident MB, median', of: (s: Sample) => s.rssBytes / MB, sum: median, slack: 10 },
  { name: 'heap MB, lowest', of: (s: Sample) => s.heapUsedBytes / MB, sum: lowest, slack: 2 },
  { name: 'buffers MB, lowest', of: (s: Sample) => s.externalBytes / MB, sum: lowest, slack: 2 },
  { name: 'handles, median', of: (s: Sample) => s.handles, sum: median, slack: 5 },
  { name: 'timers, median', of: (s: Sample) => s.timers, sum: median, slack: 5 },
]
const ALLOWED_GROWTH = 1.1

/**
 * Prints each quarter of one process's samples. The first is its warm-up; the result names every
 * measure that grew from the second to the last.
 */
export function findGrowth(samples: readonly Sample[]): string[] {
  const quarters = [0, 1, 2, 3].map((quarter) =>
    samples.slice((samples.length * quarter) / 4, (samples.length * (quarter + 1)) / 4),
  )
  if (quarters.some((quarter) => quarter.length === 0)) return ['too few samples']
  const rows = MEASURES.map(({ name, of, sum, slack }) => {
    const values = quarters.map((quarter) => sum(quarter.map(of)))
    return { name, values, hasGrown: values[3] > values[1] * ALLOWED_GROWTH + slack }
  })
  console.table(Object.fromEntries(rows.map(({ name, values }) => [name, values.map(Math.round)])))
  const answersMs = samples.map(({ answerMs }) => answerMs)
  console.log(
    `Status answered in ${median(answersMs)} ms, and at worst ${Math.max(...answersMs)} ms`,
  )
  return rows.filter(({ hasGrown }) => hasGrown).map(({ name }) => `${name} grew`)
}

/** What one run of one contender measured, such as `{ nsPerId: 120, bytesPerId: 74 }`. */
export type Metrics = Record<string, number>

export interface Measurement {
  metrics: Metrics
  /** A digest of the output. All contenders of a row that give one must give the same. */
  answer?: string | number
}

/** One line of the results: the median, over the rounds, of `value`. */
export interface Figure {
  label: string
  /** Figures in `'×'` with `atLeast` are drawn in the chart. */
  unit: string
  /** Gets one round's metrics, by contender. */
  value(round: Record<string, Metrics>): number
  atLeast?: number
  atMost?: number
}

export interface Row<Context = undefined> {
  /** Names the row on the command line. */
  name: string
  /** Only for a long row that checks that something works. A ratio needs every round. */
  maxRounds?: number
  /** Runs once, in the parent, to start servers or write input. `context` must survive JSON. */
  setUp?(): Promise<{ context: Context; tearDown(): Promise<void> }>
  /** Each call runs in a process of its own, and throws if an answer is wrong. */
  contenders: Record<string, (context: Context) => Promise<Measurement>>
  figures: Figure[]
}

/** How many times less of a cost, such as time or memory, `ours` takes than `peer`. */
export function advantage(
  label: string,
  {
    metric,
    ours = 'softstate',
    peer,
    atLeast,
  }: { metric: string; ours?: string; peer: string; atLeast?: number },
): Figure {
  return { label, unit: '×', atLeast, value: (round) => round[peer][metric] / round[ours][metric] }
}

/** One contender's metric as it was measured. */
export function reading(
  label: string,
  {
    metric,
    of = 'softstate',
    unit,
    atMost,
  }: { metric: string; of?: string; unit: string; atMost?: number },
): Figure {
  return { label, unit, atMost, value: (round) => round[of][metric] }
}

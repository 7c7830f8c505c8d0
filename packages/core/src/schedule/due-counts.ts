/** How long the count of what is due lasts before the times are read again. */
const COUNTED_AHEAD_MS = 30_000
/** The share of a slice by which a forecast's start may lag. */
const MOST_DRIFT = 1 / 32

/** How many times fall in each of some bins. The first has those before it too. */
class Histogram {
  readonly fromMs: number
  readonly counts: Int32Array
  readonly #binOf: (sinceMs: number) => number

  constructor(
    times: Float64Array,
    fromMs: number,
    bins: number,
    binOf: (sinceMs: number) => number,
  ) {
    this.fromMs = fromMs
    this.counts = new Int32Array(bins)
    this.#binOf = binOf
    for (let at = 0; at < times.length; at++) this.change(times[at], 1)
  }

  change(timeMs: number, by: 1 | -1): void {
    const bin = Math.max(0, this.#binOf(timeMs - this.fromMs))
    if (bin < this.counts.length) this.counts[bin] += by
  }
}

/**
 * Counts of a queue's due times that follow each change, so that a status which is asked for again
 * and again seldom reads them all. `nowMs` must never run backward.
 */
export class DueCounts {
  readonly #readTimes: () => Float64Array
  #byMillisecond: Histogram | undefined
  #bySlice: Histogram | undefined

  constructor(readTimes: () => Float64Array) {
    this.#readTimes = readTimes
  }

  change(timeMs: number, by: 1 | -1): void {
    this.#byMillisecond?.change(timeMs, by)
    this.#bySlice?.change(timeMs, by)
  }

  dueBy(nowMs: number): number {
    if (!this.#byMillisecond || nowMs - this.#byMillisecond.fromMs > COUNTED_AHEAD_MS) {
      this.#byMillisecond = new Histogram(this.#readTimes(), nowMs, COUNTED_AHEAD_MS + 1, Math.ceil)
    }
    const { counts, fromMs } = this.#byMillisecond
    let due = 0
    for (let bin = Math.ceil(nowMs - fromMs); bin >= 0; bin--) due += counts[bin]
    return due
  }

  /** `intervalMs` is the same in every call. */
  forecast(nowMs: number, intervalMs: number, slices: number): number[] {
    const driftMs = (intervalMs / slices) * MOST_DRIFT
    if (this.#bySlice?.counts.length !== slices || nowMs - this.#bySlice.fromMs > driftMs) {
      const sliceOf = (sinceMs: number): number => Math.floor((sinceMs / intervalMs) * slices)
      this.#bySlice = new Histogram(this.#readTimes(), nowMs, slices, sliceOf)
    }
    return Array.from(this.#bySlice.counts)
  }
}

import type { HistoryReport, Totals } from './types.js'

export const HISTORY_SLICES = 60
const FIRST_SLICE_MS = 1000
/** Sixty of these are 34 hours, which holds a whole default cycle. */
const LONGEST_SLICE_MS = 2048 * FIRST_SLICE_MS

/** Two running totals over time, in fixed memory: slices widen as the run grows, and then slide. */
export class History {
  #sliceMs = FIRST_SLICE_MS
  #startMs = 0
  /** The totals when the first slice began, and at the end of each slice. */
  #edges: Totals[] = [{ succeeded: 0, failed: 0 }]

  /** Returns the width of a slice, which is how soon the next record is of use. */
  record(elapsedMs: number, totals: Totals): number {
    while (elapsedMs >= this.#startMs + (this.#edges.length - 1) * this.#sliceMs) {
      if (this.#edges.length > HISTORY_SLICES) this.#makeRoom()
      this.#edges.push(this.#edges[this.#edges.length - 1])
    }
    this.#edges[this.#edges.length - 1] = totals
    return this.#sliceMs
  }

  report(): HistoryReport {
    const rises = (key: keyof Totals): number[] =>
      this.#edges.slice(1).map((edge, index) => edge[key] - this.#edges[index][key])
    return { sliceMs: this.#sliceMs, succeeded: rises('succeeded'), failed: rises('failed') }
  }

  #makeRoom(): void {
    if (this.#sliceMs < LONGEST_SLICE_MS) {
      this.#edges = this.#edges.filter((_, index) => index % 2 === 0)
      this.#sliceMs *= 2
    } else {
      this.#edges.shift()
      this.#startMs += this.#sliceMs
    }
  }
}

import { grown } from '../keys/columns.js'
import { TimeHeap } from '../keys/time-heap.js'
import { DueCounts } from './due-counts.js'

const UNSCHEDULED = Infinity
/** One in this many slots goes into the heap at a time. */
const SHARE = 32
const LEAST_BATCH = 2048
const SAMPLES = 1024
const FRONT_SIZE = 32

/**
 * One due time for each slot, and which slot is due first.
 *
 * The times are a plain array, so a slot cannot have two and setting one is a single write. Only
 * those before a horizon are also kept in order, in a heap that is small enough to stay in cache;
 * a heap of them all would miss it at every level. An ordered entry counts only while the array
 * agrees with it. When the heap runs out, or has doubled, one pass over the array builds it anew.
 */
export class DueQueue {
  size = 0
  #times = new Float64Array(0)
  #counts: DueCounts | undefined
  readonly #heap = new TimeHeap()
  #heapLimit = 0
  /** Every slot due before this has an ordered entry, and no entry is later. */
  #horizon = -Infinity
  /** The earliest entries, taken off the heap together so that their memory can be prefetched. */
  readonly #frontTimes = new Float64Array(FRONT_SIZE)
  readonly #frontSlots = new Int32Array(FRONT_SIZE)
  #frontStart = 0
  #frontEnd = 0
  readonly #onUpcoming: (slots: Int32Array, count: number) => void

  /** `onUpcoming` is told which slots are likely to be due next. */
  constructor(onUpcoming: (slots: Int32Array, count: number) => void) {
    this.#onUpcoming = onUpcoming
  }

  /** Makes room for the slots below `capacity`. */
  grow(capacity: number): void {
    this.#times = grown(this.#times, capacity).fill(UNSCHEDULED, this.#times.length)
  }

  has(slot: number): boolean {
    return this.#times[slot] !== UNSCHEDULED
  }

  timeOf(slot: number): number {
    return this.#times[slot]
  }

  /** A copy, in no order. */
  times(): Float64Array {
    const times = this.#times
    const copy = new Float64Array(this.size)
    for (let slot = 0, count = 0; count < copy.length; slot++) {
      if (times[slot] !== UNSCHEDULED) copy[count++] = times[slot]
    }
    return copy
  }

  /** Made at the first use, so that a queue which nobody asks pays nothing for them. */
  get counts(): DueCounts {
    this.#counts ??= new DueCounts(() => this.times())
    return this.#counts
  }

  /** For a slot that has no time. */
  add(slot: number, time: number): void {
    this.size++
    this.#times[slot] = time
    this.#counts?.change(time, 1)
    if (time >= this.#horizon) return
    if (this.#frontStart < this.#frontEnd && time < this.#frontTimes[this.#frontEnd - 1]) {
      while (this.#frontStart < this.#frontEnd) {
        this.#heap.push(this.#frontTimes[this.#frontStart], this.#frontSlots[this.#frontStart++])
      }
    }
    this.#heap.push(time, slot)
    if (this.#heap.size > this.#heapLimit) this.#forgetOrder()
  }

  delete(slot: number): void {
    if (!this.has(slot)) return
    this.#counts?.change(this.#times[slot], -1)
    this.#times[slot] = UNSCHEDULED
    this.size--
  }

  shift(delta: number): void {
    for (let slot = 0; slot < this.#times.length; slot++) this.#times[slot] += delta
    this.#counts = undefined
    this.#forgetOrder()
  }

  /** The slot that is due first. The queue must not be empty. */
  first(): number {
    for (; ; this.#frontStart++) {
      if (this.#frontStart === this.#frontEnd) this.#fillFront()
      const slot = this.#frontSlots[this.#frontStart]
      if (this.#times[slot] === this.#frontTimes[this.#frontStart]) return slot
    }
  }

  #fillFront(): void {
    const heap = this.#heap
    if (heap.size === 0) this.#fillHeap()
    const count = Math.min(FRONT_SIZE, heap.size)
    for (let at = 0; at < count; at++) {
      this.#frontTimes[at] = heap.firstTime
      this.#frontSlots[at] = heap.firstSlot
      heap.pop()
    }
    this.#frontStart = 0
    this.#frontEnd = count
    this.#onUpcoming(this.#frontSlots, count)
  }

  #fillHeap(): void {
    const times = this.#times
    const batch = Math.max(LEAST_BATCH, Math.ceil(times.length / SHARE))
    const horizon = this.size <= 2 * batch ? Infinity : this.#estimateTimeOfRank(batch)
    // Any number of slots may be due exactly at the horizon, and any of them may go first.
    let tiesLeft = horizon === Infinity ? 0 : batch
    for (let slot = 0; slot < times.length; slot++) {
      const time = times[slot]
      if (time < horizon || (time === horizon && tiesLeft-- > 0)) this.#heap.push(time, slot)
    }
    this.#horizon = horizon
    this.#heapLimit = this.#heap.size + batch
  }

  /** Steps of the golden ratio spread the samples evenly, and fall in with no pattern. */
  #estimateTimeOfRank(rank: number): number {
    const times = this.#times
    const samples = new Float64Array(SAMPLES)
    for (let at = 0; at < SAMPLES; at++) {
      samples[at] = times[Math.floor(((at * 0.6180339887) % 1) * times.length)]
    }
    return samples.sort()[Math.floor((SAMPLES * rank) / times.length)]
  }

  #forgetOrder(): void {
    this.#heap.clear()
    this.#horizon = -Infinity
    this.#frontStart = this.#frontEnd
  }
}

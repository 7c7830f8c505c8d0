import { grown } from './columns.js'

const ARITY = 4

/** A min-heap of times, each with a slot. A node's four children share a cache line. */
export class TimeHeap {
  size = 0
  /** Infinity from `size` on, so that a node's missing children need no test. */
  #times = new Float64Array(4 * ARITY).fill(Infinity)
  #slots = new Int32Array(4 * ARITY)

  /** Meaningful only when the heap is not empty, as is `firstTime`. */
  get firstSlot(): number {
    return this.#slots[0]
  }

  get firstTime(): number {
    return this.#times[0]
  }

  push(time: number, slot: number): void {
    if (this.size + ARITY === this.#times.length) {
      this.#times = grown(this.#times, 2 * this.size).fill(Infinity, this.size)
      this.#slots = grown(this.#slots, 2 * this.size)
    }
    this.#siftUp(this.size++, time, slot)
  }

  /** Sinks the hole all the way, since the last entry nearly always belongs at the bottom. */
  pop(): void {
    const times = this.#times
    const slots = this.#slots
    const last = --this.size
    const time = times[last]
    times[last] = Infinity
    if (last === 0) return
    let hole = 0
    for (let first = 1; first < last; first = ARITY * hole + 1) {
      // Sums in place of branches, which the processor would guess wrong half of the time.
      const left = first + +(times[first + 1] < times[first])
      const right = first + 2 + +(times[first + 3] < times[first + 2])
      const child = left + (right - left) * +(times[right] < times[left])
      times[hole] = times[child]
      slots[hole] = slots[child]
      hole = child
    }
    this.#siftUp(hole, time, slots[last])
  }

  clear(): void {
    this.#times.fill(Infinity, 0, this.size)
    this.size = 0
  }

  #siftUp(start: number, time: number, slot: number): void {
    const times = this.#times
    const slots = this.#slots
    let hole = start
    for (let parent = (hole - 1) >> 2; hole > 0 && times[parent] > time; parent = (hole - 1) >> 2) {
      times[hole] = times[parent]
      slots[hole] = slots[parent]
      hole = parent
    }
    times[hole] = time
    slots[hole] = slot
  }
}

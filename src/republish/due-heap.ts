import { grown } from '../keys/columns.js'

const ARITY = 4

/**
 * Slots ordered by due time. The heap knows where each slot is, so an entry moves or leaves in
 * place and a slot never has two. With four children a node and the times held in heap order, a
 * step down reads one cache line.
 */
export class DueHeap {
  size = 0
  #times = new Float64Array(0)
  #slots = new Int32Array(0)
  /** For each slot, its position plus one; 0 when it has no due time. */
  #positions = new Int32Array(0)

  /** Makes room for the slots below `capacity`. */
  grow(capacity: number): void {
    this.#times = grown(this.#times, capacity)
    this.#slots = grown(this.#slots, capacity)
    this.#positions = grown(this.#positions, capacity)
  }

  /** Meaningful only when the heap is not empty, as is `firstTime`. */
  get firstSlot(): number {
    return this.#slots[0]
  }

  get firstTime(): number {
    return this.#times[0]
  }

  has(slot: number): boolean {
    return this.#positions[slot] !== 0
  }

  timeOf(slot: number): number {
    return this.#times[this.#positions[slot] - 1]
  }

  times(): Float64Array {
    return this.#times.subarray(0, this.size)
  }

  set(slot: number, time: number): void {
    this.#settle(this.has(slot) ? this.#positions[slot] - 1 : this.size++, slot, time)
  }

  delete(slot: number): void {
    const position = this.#positions[slot] - 1
    if (position < 0) return
    this.#positions[slot] = 0
    const last = --this.size
    if (position !== last) this.#settle(position, this.#slots[last], this.#times[last])
  }

  shift(delta: number): void {
    for (let position = 0; position < this.size; position++) this.#times[position] += delta
  }

  /** Moves the hole at `position` up or down to where `time` belongs, and fills it. */
  #settle(position: number, slot: number, time: number): void {
    const times = this.#times
    const slots = this.#slots
    const positions = this.#positions
    const size = this.size
    let hole = position
    while (hole > 0) {
      const parent = (hole - 1) >> 2
      if (times[parent] <= time) break
      times[hole] = times[parent]
      slots[hole] = slots[parent]
      positions[slots[hole]] = hole + 1
      hole = parent
    }
    for (let first = ARITY * hole + 1; first < size; first = ARITY * hole + 1) {
      let child = first
      const end = Math.min(first + ARITY, size)
      for (let other = first + 1; other < end; other++) {
        if (times[other] < times[child]) child = other
      }
      if (times[child] >= time) break
      times[hole] = times[child]
      slots[hole] = slots[child]
      positions[slots[hole]] = hole + 1
      hole = child
    }
    times[hole] = time
    slots[hole] = slot
    positions[slot] = hole + 1
  }
}

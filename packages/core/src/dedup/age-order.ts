import { grown } from '../keys/columns.js'
import { NONE } from '../keys/key-table.js'
import { SlotList } from './slot-list.js'

/**
 * Each slot's time, and the slots from oldest to newest. A new time nearly always belongs at the
 * back. After a clock step or in an import it belongs near the previous one, so the search starts
 * there: a step is walked once, not once for each id.
 */
export class AgeOrder {
  readonly slots = new SlotList()
  #times = new Float64Array(0)
  #finger = NONE

  get byteLength(): number {
    return this.slots.byteLength + this.#times.byteLength
  }

  grow(capacity: number): void {
    this.slots.grow(capacity)
    this.#times = grown(this.#times, capacity)
  }

  timeOf(slot: number): number {
    return this.#times[slot]
  }

  /** For a slot that is not in the order yet. */
  setTime(slot: number, timeMs: number): void {
    this.#times[slot] = timeMs
  }

  /** Adds a slot as the newest, or the oldest, of those with the same time. */
  add(slot: number, timeMs: number, amongEquals: 'newest' | 'oldest'): void {
    const { slots } = this
    const times = this.#times
    const goesAfter = (other: number) =>
      times[other] < timeMs || (times[other] === timeMs && amongEquals === 'newest')
    times[slot] = timeMs
    if (slots.first === NONE || goesAfter(slots.last)) slots.pushBack(slot)
    else if (!goesAfter(slots.first)) slots.pushFront(slot)
    else {
      let previous = this.#finger === NONE ? slots.last : this.#finger
      while (!goesAfter(previous)) previous = slots.before(previous)
      while (goesAfter(slots.after(previous))) previous = slots.after(previous)
      slots.insertAfter(previous, slot)
      this.#finger = slot
    }
  }

  /** Gives a slot that is in the order a new time. */
  restamp(slot: number, timeMs: number): void {
    if (timeMs >= this.#times[this.slots.last]) {
      this.#times[slot] = timeMs
      this.slots.moveToBack(slot)
    } else {
      this.remove(slot)
      this.add(slot, timeMs, 'newest')
    }
  }

  remove(slot: number): void {
    if (slot === this.#finger) {
      this.#finger = slot === this.slots.first ? NONE : this.slots.before(slot)
    }
    this.slots.remove(slot)
  }
}

import { grown } from '../keys/columns.js'
import { NONE } from '../keys/key-table.js'

/**
 * An order of slots, as a doubly linked ring. Being a ring, it moves its first slot to the back
 * without writing a link, which is all that a full first-in, first-out set does.
 */
export class SlotList {
  first = NONE
  /** For each slot: the one before it, then the one after it. */
  #links = new Int32Array(0)

  get byteLength(): number {
    return this.#links.byteLength
  }

  /** Meaningful only when the list is not empty. */
  get last(): number {
    return this.before(this.first)
  }

  grow(capacity: number): void {
    this.#links = grown(this.#links, 2 * capacity)
  }

  before(slot: number): number {
    return this.#links[2 * slot]
  }

  after(slot: number): number {
    return this.#links[2 * slot + 1]
  }

  pushBack(slot: number): void {
    if (this.first !== NONE) {
      this.insertAfter(this.last, slot)
      return
    }
    this.#links[2 * slot] = slot
    this.#links[2 * slot + 1] = slot
    this.first = slot
  }

  pushFront(slot: number): void {
    this.pushBack(slot)
    this.first = slot
  }

  insertAfter(previous: number, slot: number): void {
    const links = this.#links
    const next = links[2 * previous + 1]
    links[2 * slot] = previous
    links[2 * slot + 1] = next
    links[2 * previous + 1] = slot
    links[2 * next] = slot
  }

  moveToBack(slot: number): void {
    if (slot === this.first) {
      this.first = this.after(slot)
    } else {
      this.remove(slot)
      this.pushBack(slot)
    }
  }

  remove(slot: number): void {
    const links = this.#links
    const previous = links[2 * slot]
    const next = links[2 * slot + 1]
    links[2 * previous + 1] = next
    links[2 * next] = previous
    if (slot === this.first) this.first = next === slot ? NONE : next
  }

  /** The slots from first to last. */
  toArray(size: number): Int32Array {
    const slots = new Int32Array(size)
    for (let at = 0, slot = this.first; at < size; at++, slot = this.after(slot)) slots[at] = slot
    return slots
  }
}

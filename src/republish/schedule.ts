import { grown } from '../keys/columns.js'
import { HalfSipHash } from '../keys/half-siphash.js'
import { isBytes, Key } from '../keys/key.js'
import { KeyTable, NONE } from '../keys/key-table.js'
import { DueQueue } from './due-queue.js'
import type { ContentHash } from './ports.js'

const MAX_HASH_BYTES = 128

/**
 * What a scheduler stores: a slot for each hash that has a due time, an announced mark or both.
 * `select` names the hash that the other members then act on, so that it is looked up once.
 */
export class Schedule {
  readonly queue = new DueQueue((slots, count) => this.#prefetch(slots, count))
  announcedCount = 0
  /** Changes whenever the selection may have, so a caller can tell that a callback came in here. */
  selections = 0
  readonly #table = new KeyTable()
  readonly #key = new Key(new HalfSipHash(32))
  #announced = new Uint8Array(0)
  #slot = NONE

  select(hash: ContentHash): this {
    if (!isBytes(hash)) throw new TypeError('hash must be a Uint8Array')
    if (hash.length < 1 || hash.length > MAX_HASH_BYTES) {
      throw new RangeError(`hash must have 1 to ${MAX_HASH_BYTES} bytes; got ${hash.length}`)
    }
    this.#slot = this.#table.find(this.#key.readBytes(hash))
    this.selections++
    return this
  }

  /** Selects the hash that is due first, and returns a copy of it. There must be one. */
  selectFirst(): ContentHash {
    this.#slot = this.queue.first()
    this.selections++
    return this.#table.keyAt(this.#slot) as ContentHash
  }

  /** There must be one. */
  get firstDueAt(): number {
    return this.queue.timeOf(this.queue.first())
  }

  get isScheduled(): boolean {
    return this.#slot !== NONE && this.queue.has(this.#slot)
  }

  get isAnnounced(): boolean {
    return this.#slot !== NONE && this.#announced[this.#slot] === 1
  }

  get dueAt(): number | undefined {
    return this.isScheduled ? this.queue.timeOf(this.#slot) : undefined
  }

  setDue(dueAtMs: number): void {
    if (!Number.isFinite(dueAtMs)) {
      throw new RangeError(`A due time must be a finite number; got ${dueAtMs}`)
    }
    if (this.#slot !== NONE) this.queue.delete(this.#slot)
    this.queue.add(this.#claimSlot(), dueAtMs)
  }

  clearDue(): void {
    if (this.#slot === NONE) return
    this.queue.delete(this.#slot)
    if (!this.isAnnounced) this.#table.remove(this.#slot)
  }

  markAnnounced(): void {
    if (this.isAnnounced) return
    const slot = this.#claimSlot()
    this.#announced[slot] = 1
    this.announcedCount++
  }

  forget(): void {
    if (this.isAnnounced) {
      this.#announced[this.#slot] = 0
      this.announcedCount--
    }
    this.clearDue()
  }

  /** This schedule, or a smaller copy once nearly all of its slots are free. */
  shrunk(): Schedule {
    if (!this.#table.isMostlyUnused) return this
    const copy = new Schedule()
    for (let slot = 0; slot < this.#table.capacity; slot++) {
      if (!this.queue.has(slot) && !this.#announced[slot]) continue
      copy.select(this.#table.keyAt(slot) as ContentHash)
      if (this.queue.has(slot)) copy.setDue(this.queue.timeOf(slot))
      if (this.#announced[slot]) copy.markAnnounced()
    }
    copy.selections = this.selections + 1
    return copy
  }

  /** Two rounds, because where a key's index entry lies is known only once its hash has loaded. */
  #prefetch(slots: Int32Array, count: number): void {
    const table = this.#table
    for (let at = 0; at < count; at++) {
      const slot = slots[at]
      table.prefetchKey(slot)
      table.prefetched = (table.hashAt(slot) + this.#announced[slot] * +this.queue.has(slot)) | 0
    }
    for (let at = 0; at < count; at++) table.prefetch(table.hashAt(slots[at]))
  }

  #claimSlot(): number {
    if (this.#slot !== NONE) return this.#slot
    this.#slot = this.#table.add(this.#key)
    if (this.#slot === this.#announced.length) {
      this.#announced = grown(this.#announced, this.#table.capacity)
      this.queue.grow(this.#table.capacity)
    }
    return this.#slot
  }
}

import { grown } from '../keys/columns.js'
import { HalfSipHash } from '../keys/half-siphash.js'
import { isBytes, Key } from '../keys/key.js'
import { KeyTable, NONE } from '../keys/key-table.js'
import { DueQueue } from './due-queue.js'
import { around, isWithin, type PlaceSearch, type Span } from './places.js'
import type { ContentHash } from './timing.js'

const MAX_HASH_BYTES = 128
const ANNOUNCED = 1
const DRAINED = 2
const PREFETCHED = 32
/** Wide enough for a double to keep a million due times in order. */
const ORDERING_MS = 250

/**
 * What a scheduler stores: a slot for each hash that has a due time, an announced mark or both.
 * `select` names the hash that the other members then act on, so that it is looked up once.
 *
 * A drained hash is nearly always scheduled again at once, and in the order drained. So it keeps
 * its slot for now, and that slot is tried before the index. It gives the slot up when a later
 * drained hash changes first, or when a new hash needs the room.
 */
export class Schedule {
  readonly queue = new DueQueue((slots, count) => this.#prefetch(slots, 0, count))
  announcedCount = 0
  /** Changes whenever the selection may have, so a caller can tell that a callback came in here. */
  selections = 0
  readonly #table = new KeyTable()
  readonly #key = new Key(new HalfSipHash(32))
  #flags = new Uint8Array(0)
  /** From `#firstDrained` on, the slots flagged as drained, oldest first. */
  #drained: number[] = []
  #firstDrained = 0
  #slot = NONE

  select(hash: ContentHash): this {
    checkHash(hash)
    const key = this.#key.readBytes(hash)
    const likely = this.#oldestDrained
    this.#slot = likely !== NONE && this.#table.holds(likely, key) ? likely : this.#table.find(key)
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
    return this.#slot !== NONE && (this.#flags[this.#slot] & ANNOUNCED) !== 0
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
    while (this.#flags[this.#slot] & DRAINED) this.#retireOldestDrained()
  }

  /** Takes away the due time. */
  drain(): void {
    if (!this.isScheduled) return
    this.queue.delete(this.#slot)
    this.#flags[this.#slot] |= DRAINED
    this.#drained.push(this.#slot)
  }

  markAnnounced(): void {
    if (this.isAnnounced) return
    const slot = this.#claimSlot()
    this.#flags[slot] |= ANNOUNCED
    this.announcedCount++
  }

  forget(): void {
    const slot = this.#slot
    if (slot === NONE) return
    if (this.isAnnounced) this.announcedCount--
    this.#flags[slot] &= ~ANNOUNCED
    this.queue.delete(slot)
    this.#freeIfUnused(slot)
    while (this.#flags[slot] & DRAINED) this.#retireOldestDrained()
  }

  nearestAnnounced(search: PlaceSearch): ContentHash | undefined {
    const { intervalMs, dueAfterMs, from, direction, admit } = search
    let nearest: ContentHash | undefined
    let leastGap = Infinity
    for (let slot = 0; slot < this.#flags.length; slot++) {
      const dueAtMs = this.queue.timeOf(slot)
      // Never less for a slot with no due time, whose gap is NaN.
      const gap = around(direction * (dueAtMs / intervalMs - from))
      if (!(gap < leastGap) || dueAtMs <= dueAfterMs || !(this.#flags[slot] & ANNOUNCED)) continue
      const hash = this.#table.keyAt(slot) as ContentHash
      if (!admit(hash)) continue
      nearest = hash
      leastGap = gap
    }
    return nearest
  }

  /** Makes the hashes of a span due, in the order of their places. Returns how many were not. */
  bringForward(span: Span, intervalMs: number, nowMs: number): number {
    let count = 0
    for (let slot = 0; slot < this.#flags.length; slot++) {
      const dueAtMs = this.queue.timeOf(slot)
      if (dueAtMs <= nowMs || !isWithin(dueAtMs / intervalMs, span)) continue
      this.queue.delete(slot)
      this.queue.add(slot, nowMs - ORDERING_MS * (1 - around(dueAtMs / intervalMs - span.start)))
      count++
    }
    return count
  }

  /** This schedule, or a smaller copy once nearly all of its slots are free. */
  shrunk(): Schedule {
    if (!this.#table.isMostlyUnused) return this
    const copy = new Schedule()
    for (let slot = 0; slot < this.#table.capacity; slot++) {
      const isAnnounced = this.#flags[slot] & ANNOUNCED
      if (!this.queue.has(slot) && !isAnnounced) continue
      copy.select(this.#table.keyAt(slot) as ContentHash)
      if (this.queue.has(slot)) copy.setDue(this.queue.timeOf(slot))
      if (isAnnounced) copy.markAnnounced()
    }
    copy.selections = this.selections + 1
    return copy
  }

  get #oldestDrained(): number {
    return this.#firstDrained < this.#drained.length ? this.#drained[this.#firstDrained] : NONE
  }

  #retireOldestDrained(): void {
    const slot = this.#drained[this.#firstDrained++]
    if (2 * this.#firstDrained > this.#drained.length + 1024) {
      this.#drained = this.#drained.slice(this.#firstDrained)
      this.#firstDrained = 0
    }
    if (this.#firstDrained % PREFETCHED === 0)
      this.#prefetch(this.#drained, this.#firstDrained, PREFETCHED)
    this.#flags[slot] &= ~DRAINED
    this.#freeIfUnused(slot)
  }

  #freeIfUnused(slot: number): void {
    if (this.#flags[slot] === 0 && !this.queue.has(slot)) this.#table.remove(slot)
  }

  /** Loads what draining or rescheduling these slots will read, in one wait for memory. */
  #prefetch(slots: ArrayLike<number>, start: number, count: number): void {
    const table = this.#table
    const end = Math.min(start + count, slots.length)
    for (let at = start; at < end; at++) table.prefetchKey(slots[at])
    for (let at = start; at < end; at++) {
      table.prefetched = this.#flags[slots[at]] + +this.queue.has(slots[at])
    }
  }

  #claimSlot(): number {
    if (this.#slot !== NONE) return this.#slot
    const table = this.#table
    while (table.size === table.capacity && this.#oldestDrained !== NONE)
      this.#retireOldestDrained()
    this.#slot = table.add(this.#key)
    if (this.#slot === this.#flags.length) {
      this.#flags = grown(this.#flags, table.capacity)
      this.queue.grow(table.capacity)
    }
    return this.#slot
  }
}

export function checkHash(hash: ContentHash): void {
  if (!isBytes(hash)) throw new TypeError('hash must be a Uint8Array')
  if (hash.length < 1 || hash.length > MAX_HASH_BYTES) {
    throw new RangeError(`hash must have 1 to ${MAX_HASH_BYTES} bytes; got ${hash.length}`)
  }
}

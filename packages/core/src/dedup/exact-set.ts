import { grown } from '../keys/columns.js'
import { HalfSipHash } from '../keys/half-siphash.js'
import { Key } from '../keys/key.js'
import { KeyTable, MAX_SLOTS, NONE } from '../keys/key-table.js'
import { wordCountOf } from '../keys/shape.js'
import { AgeOrder } from './age-order.js'
import type { SeenId, Settings } from './config.js'
import { SlotList } from './slot-list.js'

/** How many expired ids one mark may free, so that no single call takes long. */
export const MAX_FREED_BY_A_MARK = 1024
const EVICTIONS_PREFETCHED = 32
/** A time, two links in each order, and a flag. */
const SLOT_BYTES = 25
/** Where lengths are mixed, a page records each key's place and keeps a quarter spare. */
const PLACE_BYTES = 4
const BYTES_PER_KEY_WORD = 5

/**
 * Exact mode. It keeps two orders, because a touch under `'first-seen'` saves an id from eviction
 * without making it younger.
 */
export class ExactSet {
  evictedLive = 0
  readonly hasher = new HalfSipHash(32)
  readonly key = new Key(this.hasher)
  readonly #maxSize: number
  #retentionMs: number
  #touchRestamps: boolean
  readonly #table: KeyTable
  readonly #ages = new AgeOrder()
  readonly #evictionOrder = new SlotList()
  #isLocal = new Uint8Array(0)
  #keyWords = 0

  constructor(settings: Settings) {
    this.#maxSize = Math.min(settings.maxTrackedMessages, MAX_SLOTS)
    this.#retentionMs = settings.retentionMs
    this.#touchRestamps = settings.expiry === 'last-seen'
    this.#table = new KeyTable(this.#maxSize)
  }

  get size(): number {
    return this.#table.size
  }

  get byteLength(): number {
    const parts = [this.#table, this.#ages, this.#evictionOrder, this.#isLocal, this.key.words]
    return parts.reduce((bytes, part) => bytes + part.byteLength, 0)
  }

  /** Whether a rebuild would give back enough memory to be worth its time. */
  get isMostlyUnused(): boolean {
    return this.#table.isMostlyUnused
  }

  prefetch(keys: readonly Key[], count: number): void {
    if (!this.#table.isLarge) return
    for (let at = 0; at < count; at++) this.#table.prefetch(keys[at].hash)
  }

  has(key: Key, nowMs: number): boolean {
    return this.#isLive(this.#table.find(key), nowMs)
  }

  /** The most memory that the set takes with `count` more ids, of `idBytes` in all. */
  bytesWith(count: number, idBytes: number): number {
    if (this.size + count > MAX_SLOTS) return Infinity
    const size = Math.min(this.size + count, this.#maxSize)
    const keyWords = this.#keyWords + idBytes / 4 + count
    const keyBytes = size * PLACE_BYTES + keyWords * BYTES_PER_KEY_WORD
    return this.#table.overheadFor(size, SLOT_BYTES) + keyBytes
  }

  /** Whether `count` more ids would make the set grow. */
  mustGrowFor(count: number): boolean {
    return this.size + count > this.#table.capacity
  }

  /** Makes the ids stamped up to `untilMs` younger by `byMs`. */
  postpone(untilMs: number, byMs: number): void {
    const ages = this.#ages
    const slots = ages.slots.toArray(this.size).filter((slot) => ages.timeOf(slot) <= untilMs)
    for (const slot of slots) ages.restamp(slot, ages.timeOf(slot) + byMs)
  }

  touch(key: Key, nowMs: number): boolean {
    const slot = this.#table.find(key)
    if (!this.#isLive(slot, nowMs)) return false
    this.#touchSlot(slot, nowMs)
    return true
  }

  mark(key: Key, nowMs: number, isLocal: boolean): boolean {
    let slot = this.#table.find(key)
    if (this.#isLive(slot, nowMs)) {
      if (this.#touchRestamps) this.#touchSlot(slot, nowMs)
      return false
    }
    if (slot === NONE && this.#hasRoom(nowMs)) {
      slot = this.#addKey(key)
      this.#ages.add(slot, nowMs, 'newest')
      this.#evictionOrder.pushBack(slot)
    } else {
      if (slot === NONE) slot = this.#evictFor(key)
      this.#ages.restamp(slot, nowMs)
      this.#evictionOrder.moveToBack(slot)
    }
    this.#isLocal[slot] = isLocal ? 1 : 0
    return true
  }

  unmark(key: Key, nowMs: number): boolean {
    const slot = this.#table.find(key)
    if (slot === NONE) return false
    const wasLive = this.#isLive(slot, nowMs)
    this.#remove(slot)
    return wasLive
  }

  freeExpired(nowMs: number, most = Infinity): number {
    const { slots } = this.#ages
    let freed = 0
    for (; freed < most && slots.first !== NONE && !this.#isLive(slots.first, nowMs); freed++) {
      this.#remove(slots.first)
    }
    return freed
  }

  countNewerThan(timeMs: number): number {
    const { slots } = this.#ages
    let count = 0
    for (let slot = slots.last; count < this.size; slot = slots.before(slot), count++) {
      if (this.#ages.timeOf(slot) <= timeMs) break
    }
    return count
  }

  export(max: number, nowMs: number): SeenId[] {
    const { slots } = this.#ages
    const entries: SeenId[] = []
    for (let slot = slots.last, left = this.size; left > 0; slot = slots.before(slot), left--) {
      if (entries.length === max || !this.#isLive(slot, nowMs)) break
      if (this.#isLocal[slot]) continue
      entries.push({ id: this.#table.keyAt(slot), seenAtMs: this.#ages.timeOf(slot) })
    }
    return entries
  }

  /** The live ids, oldest first. Each part is read when asked for: add no id meanwhile. */
  *exportInParts(
    partSize: number,
    nowMs: number,
  ): Generator<{ entries: SeenId[]; isLast: boolean }> {
    const slots = this.#ages.slots.toArray(this.size)
    let first = 0
    while (first < slots.length && !this.#isLive(slots[first], nowMs)) first++
    do {
      const entries = Array.from(slots.subarray(first, first + partSize), (slot) => ({
        id: this.#table.keyAt(slot),
        seenAtMs: this.#ages.timeOf(slot),
      }))
      first += partSize
      yield { entries, isLast: first >= slots.length }
    } while (first < slots.length)
  }

  /** A time after `latestMs` is taken as that. */
  import(entries: readonly SeenId[], nowMs: number, latestMs = nowMs): number {
    const admitted: number[] = []
    for (const { id, seenAtMs } of entries) {
      if (nowMs - seenAtMs >= this.#retentionMs) continue
      const held = this.#table.find(this.key.read(id))
      if (this.#isLive(held, nowMs)) continue
      if (held !== NONE) this.#remove(held)
      if (!this.#hasRoom(nowMs)) break
      const slot = this.#addKey(this.key)
      this.#ages.setTime(slot, Math.min(seenAtMs, latestMs))
      this.#isLocal[slot] = 0
      admitted.push(slot)
    }
    // Newest first, since each goes in front of the one before. The sort is stable.
    admitted.sort((a, b) => this.#ages.timeOf(b) - this.#ages.timeOf(a))
    for (const slot of admitted) {
      this.#ages.add(slot, this.#ages.timeOf(slot), 'oldest')
      this.#evictionOrder.pushFront(slot)
    }
    return admitted.length
  }

  /** This set under the new settings, or a new one if the cap changes. */
  reconfigured(settings: Settings, nowMs: number): ExactSet {
    if (settings.maxTrackedMessages !== this.#maxSize) return this.rebuilt(settings, nowMs)
    this.freeExpired(nowMs)
    this.#retentionMs = settings.retentionMs
    this.#touchRestamps = settings.expiry === 'last-seen'
    this.freeExpired(nowMs)
    return this
  }

  /** A new set with the ids that are live under both the old settings and the new. */
  rebuilt(settings: Settings, nowMs: number): ExactSet {
    const next = new ExactSet(settings)
    const retentionMs = Math.min(this.#retentionMs, next.#retentionMs)
    const live = this.#ages.slots
      .toArray(this.size)
      .filter((slot) => nowMs - this.#ages.timeOf(slot) < retentionMs)
    const kept = live.subarray(Math.max(0, live.length - next.#maxSize))
    const moved = new Int32Array(this.#table.capacity).fill(NONE)
    for (const slot of kept) {
      moved[slot] = next.#addKey(next.key.read(this.#table.keyAt(slot)))
      next.#ages.add(moved[slot], this.#ages.timeOf(slot), 'newest')
      next.#isLocal[moved[slot]] = this.#isLocal[slot]
    }
    for (const slot of this.#evictionOrder.toArray(this.size)) {
      if (moved[slot] !== NONE) next.#evictionOrder.pushBack(moved[slot])
    }
    next.evictedLive = this.evictedLive + live.length - kept.length
    return next
  }

  #isLive(slot: number, nowMs: number): boolean {
    return slot !== NONE && nowMs - this.#ages.timeOf(slot) < this.#retentionMs
  }

  #touchSlot(slot: number, nowMs: number): void {
    this.#evictionOrder.moveToBack(slot)
    if (this.#touchRestamps && nowMs >= this.#ages.timeOf(slot)) this.#ages.restamp(slot, nowMs)
  }

  #hasRoom(nowMs: number): boolean {
    return this.#table.size < this.#maxSize || this.freeExpired(nowMs, MAX_FREED_BY_A_MARK) > 0
  }

  /** The new key takes over the evicted one's slot, which stays linked in both orders. */
  #evictFor(key: Key): number {
    if (this.evictedLive++ % EVICTIONS_PREFETCHED === 0 && this.#table.isLarge)
      this.#prefetchEvictions()
    const slot = this.#evictionOrder.first
    this.#keyWords += wordCountOf(key.shape) - wordCountOf(this.#table.shapeAt(slot))
    this.#table.remove(slot)
    return this.#table.add(key)
  }

  /** Who goes next is known, so an eviction need not wait for memory as a lookup must. */
  #prefetchEvictions(): void {
    const order = this.#evictionOrder
    for (let left = EVICTIONS_PREFETCHED, slot = order.first; left > 0; left--) {
      this.#table.prefetch(this.#table.hashAt(slot))
      slot = order.after(slot)
    }
  }

  #addKey(key: Key): number {
    const slot = this.#table.add(key)
    this.#keyWords += wordCountOf(key.shape)
    if (slot === this.#isLocal.length) {
      const { capacity } = this.#table
      this.#ages.grow(capacity)
      this.#evictionOrder.grow(capacity)
      this.#isLocal = grown(this.#isLocal, capacity)
    }
    return slot
  }

  #remove(slot: number): void {
    this.#keyWords -= wordCountOf(this.#table.shapeAt(slot))
    this.#table.remove(slot)
    this.#ages.remove(slot)
    this.#evictionOrder.remove(slot)
  }
}

import { HalfSipHash } from '../keys/half-siphash.js'
import { Key } from '../keys/key.js'
import { BloomFilters, GENERATIONS } from './bloom-filters.js'
import type { Settings } from './config.js'

interface Generation {
  count: number
  firstAtMs: number
  lastAtMs: number
}

/**
 * Bloom mode: a ring of eight generations. The newest takes ids until it holds a sixth of the cap
 * or is half the retention old. A generation expires one retention after its last id.
 *
 * When the ring comes round to a generation, seven have closed since. Either six of them were full,
 * which makes a whole cap of newer ids, or two ran out of time, which makes a whole retention. So
 * no mix of bursts and lulls drops an id before its promise is kept.
 */
export class BloomSet {
  evictedLive = 0
  readonly hasher = new HalfSipHash(64)
  readonly key = new Key(this.hasher)
  #settings: Settings
  readonly #idsEach: number
  readonly #filters: BloomFilters
  readonly #generations: Generation[] = Array.from({ length: GENERATIONS }, emptyGeneration)
  #newest = 0
  /** The earliest `lastAtMs` of any generation with ids, or less. */
  #oldestAtMs = Infinity

  constructor(settings: Settings) {
    this.#settings = settings
    this.#idsEach = Math.ceil(settings.maxTrackedMessages / (GENERATIONS - 2))
    this.#filters = new BloomFilters(this.#idsEach, settings.falsePositiveRate)
  }

  get size(): number {
    return this.#generations.reduce((sum, { count }) => sum + count, 0)
  }

  get byteLength(): number {
    return this.#filters.byteLength + this.key.words.byteLength
  }

  has(key: Key, nowMs: number): boolean {
    return (this.#filters.probe(key.hash, key.hashHigh) & this.#liveMask(nowMs)) !== 0
  }

  touch(key: Key, nowMs: number): boolean {
    this.#dropExpired(nowMs)
    const holders = this.#filters.probe(key.hash, key.hashHigh)
    if (holders !== 0 && this.#settings.expiry === 'last-seen') {
      const generation = this.#generations[this.#newest]
      if (holders & (1 << this.#newest) && this.#isYoung(generation, nowMs)) {
        generation.lastAtMs = Math.max(generation.lastAtMs, nowMs)
      } else {
        this.#insertProbed(nowMs)
      }
    }
    return holders !== 0
  }

  mark(key: Key, nowMs: number): boolean {
    if (this.touch(key, nowMs)) return false
    this.#insertProbed(nowMs)
    return true
  }

  /** Moves the times up to `untilMs` along with a clock that was set forward. */
  postpone(untilMs: number, byMs: number): void {
    for (const generation of this.#generations) {
      if (generation.firstAtMs <= untilMs) generation.firstAtMs += byMs
      if (generation.lastAtMs <= untilMs) generation.lastAtMs += byMs
      else generation.lastAtMs = Math.max(generation.lastAtMs, untilMs + byMs)
    }
  }

  /** An estimate, which takes each generation's ids as evenly spread over its time. */
  countNewerThan(timeMs: number): number {
    let total = 0
    for (const { count, firstAtMs, lastAtMs } of this.#generations) {
      if (firstAtMs > timeMs) total += count
      else if (lastAtMs > timeMs) total += (count * (lastAtMs - timeMs)) / (lastAtMs - firstAtMs)
    }
    return Math.round(total)
  }

  falsePositiveRate(nowMs: number): number {
    let allRight = 1
    for (const generation of this.#generations) {
      if (this.#isLive(generation, nowMs)) allRight *= 1 - this.#filters.rateWith(generation.count)
    }
    return 1 - allRight
  }

  /** This set under the new settings, or an empty one if they need filters of another size. */
  reconfigured(settings: Settings, nowMs: number): BloomSet {
    const { maxTrackedMessages, falsePositiveRate } = this.#settings
    if (
      settings.maxTrackedMessages !== maxTrackedMessages ||
      settings.falsePositiveRate !== falsePositiveRate
    ) {
      return Object.assign(new BloomSet(settings), { evictedLive: this.evictedLive })
    }
    // First, so that a longer retention revives nothing.
    this.#dropExpired(nowMs)
    this.#settings = settings
    return this
  }

  #insertProbed(nowMs: number): void {
    let generation = this.#generations[this.#newest]
    if (generation.count === this.#idsEach || !this.#isYoung(generation, nowMs)) {
      this.#newest = (this.#newest + 1) % GENERATIONS
      this.evictedLive += this.#generations[this.#newest].count
      this.#drop(this.#newest)
      generation = this.#generations[this.#newest]
    }
    if (generation.count++ === 0) {
      generation.firstAtMs = nowMs
      this.#oldestAtMs = Math.min(this.#oldestAtMs, nowMs)
    }
    if (nowMs > generation.lastAtMs) generation.lastAtMs = nowMs
    this.#filters.addProbed(this.#newest)
  }

  #isYoung(generation: Generation, nowMs: number): boolean {
    return nowMs - generation.firstAtMs < this.#settings.retentionMs / 2
  }

  #isLive(generation: Generation, nowMs: number): boolean {
    return nowMs - generation.lastAtMs < this.#settings.retentionMs
  }

  #liveMask(nowMs: number): number {
    if (nowMs - this.#oldestAtMs < this.#settings.retentionMs) return 0xff
    let mask = 0
    for (let at = 0; at < GENERATIONS; at++) {
      if (this.#isLive(this.#generations[at], nowMs)) mask |= 1 << at
    }
    return mask
  }

  #dropExpired(nowMs: number): void {
    if (nowMs - this.#oldestAtMs < this.#settings.retentionMs) return
    this.#oldestAtMs = Infinity
    for (const [at, generation] of this.#generations.entries()) {
      if (!this.#isLive(generation, nowMs)) this.#drop(at)
      else this.#oldestAtMs = Math.min(this.#oldestAtMs, generation.lastAtMs)
    }
  }

  #drop(at: number): void {
    if (this.#generations[at].count === 0) return
    this.#filters.clear(at)
    this.#generations[at] = emptyGeneration()
  }
}

/** Its times make it young, so that it takes ids, and not live, so that it answers for none. */
function emptyGeneration(): Generation {
  return { count: 0, firstAtMs: Infinity, lastAtMs: -Infinity }
}

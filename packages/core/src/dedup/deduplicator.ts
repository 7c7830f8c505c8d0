import { requireFunction, requireNumber, requireObject } from '../common/options.js'
import { SystemClock } from '../common/system-clock.js'
import type { Key } from '../keys/key.js'
import { BatchMarker } from './batch-marker.js'
import { BloomSet } from './bloom-set.js'
import {
  checkId,
  type DeduplicatorConfig,
  type MessageId,
  readSeenId,
  resolveConfig,
  type SeenId,
  type Settings,
} from './config.js'
import { ExactSet } from './exact-set.js'

const RECENT_MS = 60_000

export interface DeduplicatorOptions extends DeduplicatorConfig {
  /** Wall-clock milliseconds. Default: `Date.now`, watched for steps forward. */
  now?: () => number
}

export interface DeduplicatorStats {
  mode: 'exact' | 'bloom'
  totalTracked: number
  /** Of those, the ids stamped in the last minute. An estimate in Bloom mode. */
  recentTracked: number
  capacityUsedPercent: number
  /** Ids ever forgotten early for lack of room. An estimate in Bloom mode. */
  evictedLive: number
  /** The present chance that a new id is taken for a duplicate. Undefined in exact mode. */
  falsePositiveRate: number | undefined
}

/**
 * Remembers which message ids were seen, for a bounded time and in bounded memory. A method that
 * takes an id throws unless that is a string or a `Uint8Array` with a length of 1 to 1,024.
 *
 * @example
 * const seen = new Deduplicator({ maxTrackedMessages: 1_000_000, retentionMs: 120_000 })
 * if (seen.markSeen(message.id)) handle(message)
 * @throws {TypeError | RangeError} For a setting that is unknown or out of range.
 */
export class Deduplicator {
  readonly #now: (() => number) | undefined
  readonly #clock: SystemClock | undefined
  #settings: Settings
  #set: ExactSet | BloomSet
  #batch: BatchMarker | undefined

  constructor(options: DeduplicatorOptions = {}) {
    requireObject('options', options)
    const { now, ...config } = options
    if (now !== undefined) requireFunction('now', now)
    this.#now = now
    this.#settings = resolveConfig(config)
    this.#set = emptySet(this.#settings)
    if (now !== undefined) return
    this.#clock = new SystemClock()
    this.#clock.onStep = (untilMs, stepMs) => this.#set.postpone(untilMs, stepMs)
  }

  /** Whether the id is live. Changes nothing. */
  isDuplicate(id: MessageId): boolean {
    const nowMs = this.#nowMs()
    return this.#set.has(this.#read(id), nowMs)
  }

  /** The same as `isDuplicate`. */
  isTracked(id: MessageId): boolean {
    return this.isDuplicate(id)
  }

  /** As `isDuplicate`, but a hit becomes the last to be evicted, and renews under `'last-seen'`. */
  isDuplicateMut(id: MessageId): boolean {
    const nowMs = this.#nowMs()
    return this.#set.touch(this.#read(id), nowMs)
  }

  /** Tracks the id, and returns true if it was not live. */
  markSeen(id: MessageId): boolean {
    const nowMs = this.#nowMs()
    return this.#set.mark(this.#read(id), nowMs, false)
  }

  /**
   * `markSeen` for each id in turn, at one reading of the clock. Faster on a large set.
   *
   * @throws {TypeError | RangeError} For a bad id, before any is marked.
   */
  markSeenBatch(ids: readonly MessageId[]): boolean[] {
    if (!Array.isArray(ids)) throw new TypeError('ids must be an array')
    for (const id of ids) checkId(id)
    const fresh = new Uint8Array(ids.length)
    this.markBatch(ids.length, (key, at) => key.read(ids[at]), fresh)
    return ids.map((_, at) => fresh[at] === 1)
  }

  /** As `markSeen`, for the node's own messages: a new id is left out of `exportSeen`. */
  markSeenLocal(id: MessageId): boolean {
    const nowMs = this.#nowMs()
    return this.#set.mark(this.#read(id), nowMs, true)
  }

  /** Forgets the id, and returns whether it was live. Bloom mode cannot, and returns false. */
  unmarkSeen(id: MessageId): boolean {
    const nowMs = this.#nowMs()
    const key = this.#read(id)
    return this.#exact?.unmark(key, nowMs) ?? false
  }

  /** Up to `max` live ids, newest first, without the local ones. None in Bloom mode. */
  exportSeen(max = Infinity): SeenId[] {
    requireNumber('max', max, 'a whole number, at least 0', (n) => n >= 0 && Math.floor(n) === n)
    return this.#exact?.export(max, this.#nowMs()) ?? []
  }

  /**
   * Admits unexpired entries in the order given, while there is room, and returns how many. It
   * evicts no live id. Bloom mode admits none. The entries may have been through JSON.
   *
   * @throws {TypeError | RangeError} For a malformed entry, before any is admitted.
   */
  importSeen(entries: Iterable<SeenId>, nowMs: number = this.#nowMs()): number {
    requireNumber('nowMs', nowMs, 'finite', Number.isFinite)
    const list = [...entries].map(readSeenId)
    return this.#exact?.import(list, nowMs) ?? 0
  }

  /**
   * Changes the settings given, and keeps the live ids that still fit. A new mode, or a new size in
   * Bloom mode, starts empty.
   *
   * @throws {TypeError | RangeError} For a bad setting; nothing changes then.
   */
  reconfigure(config: DeduplicatorConfig): void {
    const settings = resolveConfig(config, this.#settings)
    this.#replaceSet(
      settings.mode === this.#settings.mode
        ? this.#set.reconfigured(settings, this.#nowMs())
        : emptySet(settings, this.#set.evictedLive),
    )
    this.#settings = settings
  }

  /** Frees the expired ids, and returns how many. Always 0 in Bloom mode. */
  cleanupExpired(): number {
    const nowMs = this.#nowMs()
    const freed = this.#exact?.freeExpired(nowMs) ?? 0
    if (this.#exact?.isMostlyUnused) this.#replaceSet(this.#exact.rebuilt(this.#settings, nowMs))
    return freed
  }

  /** How many ids are held, counting expired ones not yet freed. */
  trackedCount(): number {
    return this.#set.size
  }

  /** Forgets every id. */
  clear(): void {
    this.#replaceSet(emptySet(this.#settings, this.#set.evictedLive))
  }

  /** Whether a hit is proof that the id was marked. */
  isExact(): boolean {
    return this.#settings.mode === 'exact'
  }

  isBloomFilterMode(): boolean {
    return !this.isExact()
  }

  stats(): DeduplicatorStats {
    const nowMs = this.#nowMs()
    const set = this.#set
    return {
      mode: this.#settings.mode,
      totalTracked: set.size,
      recentTracked: set.countNewerThan(nowMs - RECENT_MS),
      capacityUsedPercent: Math.min(100, (100 * set.size) / this.#settings.maxTrackedMessages),
      evictedLive: set.evictedLive,
      falsePositiveRate: set instanceof BloomSet ? set.falsePositiveRate(nowMs) : undefined,
    }
  }

  /** The memory held, which is all in typed arrays. */
  estimatedMemoryBytes(): number {
    return this.#set.byteLength
  }

  /** @internal */
  protected get heldSet(): ExactSet | BloomSet {
    return this.#set
  }

  /** @internal */
  protected readClock(): number {
    return this.#nowMs()
  }

  /** @internal */
  protected markBatch(
    count: number,
    read: (key: Key, at: number) => void,
    fresh: Uint8Array,
  ): void {
    const nowMs = this.#nowMs()
    this.#batch ??= new BatchMarker(this.#set)
    this.#batch.mark(count, read, nowMs, fresh)
  }

  #replaceSet(set: ExactSet | BloomSet): void {
    this.#set = set
    this.#batch = undefined
  }

  get #exact(): ExactSet | undefined {
    return this.#set instanceof ExactSet ? this.#set : undefined
  }

  #read(id: MessageId): Key {
    checkId(id)
    return this.#set.key.read(id)
  }

  #nowMs(): number {
    if (this.#clock !== undefined) return this.#clock.now()
    const nowMs = (this.#now as () => number)()
    if (!Number.isFinite(nowMs)) {
      throw new RangeError(`now must return a finite number; got ${nowMs}`)
    }
    return nowMs
  }
}

function emptySet(settings: Settings, evictedLive = 0): ExactSet | BloomSet {
  const set = settings.mode === 'exact' ? new ExactSet(settings) : new BloomSet(settings)
  set.evictedLive = evictedLive
  return set
}

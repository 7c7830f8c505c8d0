import type { MessageId, SeenId } from '@softstate/core'
import { EARLIEST_TRUE_MS, KeySet, type MemoryStore } from '@softstate/core/internal'
import type { BootClock } from './boot-clock.js'
import type { Entry } from './records.js'
import type { SegmentStore } from './segment-store.js'

const REWRITTEN_SEGMENT_ENTRIES = 4096
const REWRITTEN_SEGMENT_RESULT_LENGTH = 2 ** 20
/** Keeps a small set from being rewritten every few messages. */
const REWRITE_SLACK_ENTRIES = 256
/** Reclaiming space costs a few file rewrites however little it frees. */
const MIN_RECLAIMED_ENTRIES = 65_536
/** Small segments share a run up to this part of the set, so that each costs no memory. */
const RUN_SHARE = 1 / 1024

/** Neighbouring segments, which are dropped together. */
interface Run {
  firstNumber: number
  entries: number
  /** The entries that were new to the set, and so pushed older ids toward eviction, less the forgotten. */
  arrivals: number
  newestMs: number
}

/**
 * Keeps the stored ids in step with the set in memory. Ids leave in the order they came, so whole
 * segments are dropped from the old end, unread. Only renewals and forgotten ids leave stale
 * entries in between; a rewrite clears those once they outnumber the rest. One call at a time.
 */
export class Journal {
  readonly #segments: SegmentStore
  readonly #memory: MemoryStore
  readonly #clock: BootClock
  /** Oldest first. */
  readonly #runs: Run[] = []
  #entries = 0
  #arrivals = 0
  /** An earlier process may have left any number. */
  #droppedSinceReclaim = Infinity
  /** Whether any entry has the time of a clock that was behind. */
  #hasWrongTimes = false
  /** Whether the times in memory were moved, so that the stored ones would expire too soon. */
  #hasStaleTimes = false

  constructor(segments: SegmentStore, memory: MemoryStore, clock: BootClock) {
    this.#segments = segments
    this.#memory = memory
    this.#clock = clock
  }

  async restore(): Promise<void> {
    // The newest time stored, and the latest of the times written after it: those went back.
    let untilMs = -Infinity
    let latestMs = -Infinity
    let latestUnsetMs = -Infinity
    const forgotten = new KeySet<MessageId>()
    for await (const { number, entries } of this.#segments.read()) {
      const newestMs = newestOf(entries)
      if (newestMs > untilMs) [latestMs, untilMs] = [untilMs, newestMs]
      latestUnsetMs = Math.max(latestUnsetMs, newestOf(entries, EARLIEST_TRUE_MS))
      this.#note(number, entries, this.#admit(entries.reverse(), forgotten))
    }
    this.#runs.reverse()
    latestMs = Math.max(latestMs, latestUnsetMs)
    this.#hasWrongTimes = latestMs > -Infinity
    this.#clock.watch({
      untilMs: Math.max(untilMs, EARLIEST_TRUE_MS),
      latestMs,
      onCorrected: (wrongUntilMs, stepMs) => {
        if (!this.#hasWrongTimes) return
        this.#memory.seen.postpone(wrongUntilMs, stepMs)
        this.distrustTimes()
      },
    })
  }

  /** Stamps the entries with the present time. */
  async append(entries: Entry[], arrivals: number): Promise<void> {
    const seenAtMs = this.#clock.now()
    if (this.#clock.isBehind) this.#hasWrongTimes = true
    if (this.#hasStaleTimes) await this.rewrite()
    for (const entry of entries) entry.seenAtMs = seenAtMs
    await this.#appendAndDrop(entries, arrivals, this.#oldestNeeded(arrivals, seenAtMs))
  }

  /** For when the times in memory were changed. */
  distrustTimes(): void {
    this.#hasStaleTimes = true
  }

  /** Gives up what has expired or no longer fits, as `append` does by the way. */
  async trim(): Promise<void> {
    const nowMs = this.#clock.now()
    if (this.#hasStaleTimes) await this.rewrite()
    const oldestNeeded = this.#oldestNeeded(0, nowMs)
    // It takes a segment to give up older ones, so an empty one stays when all ids have gone.
    if (oldestNeeded > this.#oldest && this.#entries > 0) {
      await this.#appendAndDrop([], 0, oldestNeeded)
    }
  }

  /** Takes what was given up off the disk. */
  async tidy(): Promise<void> {
    const { seen } = this.#memory
    seen.cleanupExpired()
    if (this.#entries > 2 * seen.trackedCount() + REWRITE_SLACK_ENTRIES) await this.rewrite()
    await this.#segments.tidy()
    if (this.#droppedSinceReclaim >= Math.max(MIN_RECLAIMED_ENTRIES, this.#entries / 4)) {
      this.#droppedSinceReclaim = 0
      this.#segments.reclaimGivenUp()
    }
  }

  /** Stores the set afresh. Only its last segment gives up the old ones, so a crash loses nothing. */
  async rewrite(): Promise<void> {
    const parts = this.#memory.seen.exportInParts(REWRITTEN_SEGMENT_ENTRIES)
    const hadStaleTimes = this.#hasStaleTimes
    // Before the writes, during which the clock may be set again.
    this.#hasStaleTimes = false
    const first = this.#segments.next
    try {
      for (const { entries, isLast } of this.#withResults(parts)) {
        await this.#appendAndDrop(entries, 0, isLast ? first : this.#oldest, true)
      }
    } catch (error) {
      this.#hasStaleTimes ||= hadStaleTimes
      throw error
    }
    // Until the old segments were gone, these were copies and not arrivals.
    for (const run of this.#runs) run.arrivals = run.entries
    this.#arrivals = this.#entries
  }

  /** Takes entries newest first, where an id's first one counts. Returns how many it admitted. */
  #admit(entries: Entry[], forgotten: KeySet<MessageId>): number {
    const { seen, results } = this.#memory
    const arePlain = !entries.some(({ result, isForgotten }) => result || isForgotten)
    if (arePlain && forgotten.size === 0) return seen.restore(entries)
    let admitted = 0
    for (const entry of entries) {
      if (entry.isForgotten) forgotten.add(entry.id)
      if (forgotten.has(entry.id) || seen.restore([entry]) === 0) continue
      admitted++
      results.set(entry.id, entry.result, 'oldest')
    }
    return admitted
  }

  /** Splits a part whose results would make it long. */
  *#withResults(
    parts: Iterable<{ entries: Entry[]; isLast: boolean }>,
  ): Generator<{ entries: Entry[]; isLast: boolean }> {
    const { results } = this.#memory
    for (const { entries, isLast } of parts) {
      let [first, length] = [0, 0]
      for (let at = 0; at < entries.length && results.bytes > 0; at++) {
        if (length > REWRITTEN_SEGMENT_RESULT_LENGTH) {
          yield { entries: entries.slice(first, at), isLast: false }
          ;[first, length] = [at, 0]
        }
        const result = results.get(entries[at].id)
        entries[at].result = result
        length += (result?.json?.length ?? 0) + (result?.bytes?.length ?? 0)
      }
      yield { entries: entries.slice(first), isLast }
    }
  }

  get #oldest(): number {
    return this.#runs[0]?.firstNumber ?? this.#segments.next
  }

  #oldestNeeded(comingArrivals: number, nowMs: number): number {
    const { maxTrackedMessages, retentionMs } = this.#memory.settings
    let laterArrivals = this.#arrivals + comingArrivals
    for (const run of this.#runs) {
      laterArrivals -= run.arrivals
      const isEvicted = laterArrivals >= (maxTrackedMessages ?? Infinity)
      if (!isEvicted && nowMs - run.newestMs < retentionMs) return run.firstNumber
    }
    return this.#segments.next
  }

  async #appendAndDrop(
    entries: Entry[],
    arrivals: number,
    oldestKept: number,
    startsRun = false,
  ): Promise<void> {
    const number = this.#segments.next
    await this.#segments.append(entries, oldestKept)
    while (this.#runs[0]?.firstNumber < oldestKept) {
      const dropped = this.#runs.shift() as Run
      this.#entries -= dropped.entries
      this.#droppedSinceReclaim += dropped.entries
      this.#arrivals -= dropped.arrivals
    }
    this.#note(number, entries, arrivals, startsRun)
  }

  #note(number: number, entries: SeenId[], arrivals: number, startsRun = false): void {
    let run = this.#runs.at(-1)
    if (!run || startsRun || run.entries + entries.length > this.#entries * RUN_SHARE) {
      run = { firstNumber: number, entries: 0, arrivals: 0, newestMs: -Infinity }
      this.#runs.push(run)
    }
    run.firstNumber = Math.min(run.firstNumber, number)
    run.entries += entries.length
    run.arrivals += arrivals
    run.newestMs = Math.max(run.newestMs, newestOf(entries))
    this.#entries += entries.length
    this.#arrivals += arrivals
  }
}

function newestOf(entries: SeenId[], beforeMs = Infinity): number {
  let newestMs = -Infinity
  for (const { seenAtMs } of entries) {
    if (seenAtMs > newestMs && seenAtMs < beforeMs) newestMs = seenAtMs
  }
  return newestMs
}

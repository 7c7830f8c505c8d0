import type { SeedReason } from '../reports.js'
import type { Context } from './context.js'
import type { Half, Listing } from './protocol.js'

interface Reading {
  reason: SeedReason
  listsLeft: number
  added: number
}

/** When the holdings are listed: at the start, after an overflow or a failure, and on a timer. */
export class Snapshots {
  readonly #context: Context
  readonly #halves: Half[]
  /** Halves that have not been read to their end since the start or the last overflow. */
  readonly #unread: Set<Half>
  readonly #readings = new Map<'snapshot' | 'rescan', Reading>()
  #isStarted = false
  #hasOverflowed = false
  #failures = 0
  #retryAtMs = Infinity
  #rescanAtMs = Infinity

  constructor(context: Context, halves: Half[]) {
    this.#context = context
    this.#halves = halves
    this.#unread = new Set(halves)
  }

  /** Every held hash has a due time. */
  get isComplete(): boolean {
    return this.#isStarted && !this.#hasOverflowed && this.#unread.size === 0
  }

  get deadlineMs(): number {
    return Math.min(this.#retryAtMs, this.#rescanAtMs)
  }

  /** Returns whether that set a list going. */
  start(): boolean {
    if (this.#isStarted) return false
    this.#isStarted = true
    if (this.#halves.includes('origin')) this.#rescanLater()
    this.#takeSnapshot('start')
    return this.#halves.length > 0
  }

  /** An added hash was dropped. A snapshot under way may have passed it, so one more follows. */
  overflowed(): void {
    this.#hasOverflowed = true
  }

  tick(): void {
    const { nowMs } = this.#context
    if (!this.#isStarted) return
    if (this.#hasOverflowed && !this.#readings.has('snapshot')) this.#takeSnapshot('lag')
    if (nowMs >= this.#retryAtMs) this.#takeSnapshot('retry')
    if (nowMs >= this.#rescanAtMs) {
      this.#rescanAtMs = Infinity
      this.#list('rescan', ['origin'])
    }
  }

  /** The list named a hash that had no due time. */
  added(listing: Listing): void {
    this.#readingOf(listing).added++
  }

  /** After the last list of a reading, returns what that was for. */
  ended(listing: Listing, isWhole: boolean): SeedReason | undefined {
    const reading = this.#readingOf(listing)
    if (isWhole && !listing.isRescan) this.#unread.delete(listing.half)
    if (--reading.listsLeft > 0) return undefined
    this.#readings.delete(listing.isRescan ? 'rescan' : 'snapshot')
    if (listing.isRescan) this.#rescanLater()
    else if (this.#unread.size === 0) this.#failures = 0
    else this.#retryAtMs = this.#context.retryAtMs(++this.#failures)
    this.#context.report({ type: 'seeded', reason: reading.reason, added: reading.added })
    return reading.reason
  }

  #readingOf({ isRescan }: Listing): Reading {
    return this.#readings.get(isRescan ? 'rescan' : 'snapshot') as Reading
  }

  #rescanLater(): void {
    this.#rescanAtMs = this.#context.nowMs + this.#context.settings.rescanIntervalMs
  }

  #takeSnapshot(reason: SeedReason): void {
    if (this.#hasOverflowed) for (const half of this.#halves) this.#unread.add(half)
    this.#hasOverflowed = false
    this.#retryAtMs = Infinity
    if (this.#unread.size > 0) this.#list(reason, [...this.#unread])
    else this.#context.report({ type: 'seeded', reason, added: 0 })
  }

  #list(reason: SeedReason, halves: Half[]): void {
    const isRescan = reason === 'rescan'
    this.#readings.set(isRescan ? 'rescan' : 'snapshot', {
      reason,
      listsLeft: halves.length,
      added: 0,
    })
    for (const half of halves) this.#context.actions.push({ type: 'list', half, isRescan })
  }
}

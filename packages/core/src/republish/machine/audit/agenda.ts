import { checkHash } from '../../../schedule/schedule.js'
import type { ContentHash } from '../../ports.js'
import type { RepairScope } from '../../reports.js'
import { keyOf } from '../flight.js'
import type { Finding } from './findings.js'

/** Hashes drawn for the first audit, and after a wide repair. A routine audit draws one. */
export const FIRST_DRAWS = 4
const MOST_REQUESTS = 8
/** The gap between audits doubles from this, since a fault shows soonest after a change. */
const FIRST_GAP_MS = 5_000

/** What the next audit has to ask, and when one is due even if nothing is owed. */
export class Agenda {
  /** Hashes that the caller wants checked, once they are sent. */
  readonly requests = new Map<string, ContentHash>()
  /** New draws, and a second look at every short hash. */
  owed = { draws: 0, isRecheck: false }
  routineAtMs = Infinity
  #gapMs = FIRST_GAP_MS
  #isSampleRequested = false

  get isEmpty(): boolean {
    return this.requests.size === 0 && this.owed.draws === 0 && !this.owed.isRecheck
  }

  /** The caller asked for an audit that has not been answered. */
  get isAwaited(): boolean {
    return this.#isSampleRequested || this.requests.size > 0
  }

  /** Of one hash, or of a new sample. */
  request(hash: ContentHash | undefined): void {
    if (hash === undefined) {
      this.#isSampleRequested = true
      this.owed = { draws: FIRST_DRAWS, isRecheck: true }
      return
    }
    checkHash(hash)
    this.requests.set(keyOf(hash), new Uint8Array(hash))
    const [oldest] = this.requests.keys()
    if (this.requests.size > MOST_REQUESTS) this.requests.delete(oldest)
  }

  repaired(scope: RepairScope): void {
    this.owed.isRecheck = true
    if (scope === 'hash') return
    this.owed.draws = FIRST_DRAWS
    this.#gapMs = FIRST_GAP_MS
  }

  /** Draws stay owed while there is no hash to draw. */
  chose(probes: number): void {
    if (probes > 0 || this.owed.draws === 0) this.owed = { draws: 0, isRecheck: false }
  }

  answered(findings: Finding[]): void {
    if (this.owed.draws === 0) this.#isSampleRequested = false
    for (const { probe } of findings) this.requests.delete(probe.key)
  }

  scheduleRoutine(nowMs: number, longestGapMs: number): void {
    const gapMs = Math.min(this.#gapMs, longestGapMs)
    this.routineAtMs = nowMs + gapMs
    this.#gapMs = 2 * gapMs
  }
}

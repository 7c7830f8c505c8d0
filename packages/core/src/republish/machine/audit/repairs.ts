import type { Span } from '../../../schedule/places.js'
import type { RepairScope } from '../../reports.js'
import type { Context } from '../context.js'
import type { Lifecycle } from '../lifecycle.js'
import type { Finding } from './findings.js'

export type WideScope = Exclude<RepairScope, 'hash'>

const WIDTH = { hash: 0, region: 1, all: 2 }
const FIRST_REST_MS = 15_000
const GROWTH = 4

interface Repair {
  scope: RepairScope
  beganAtMs: number
  /** Some of what it sends could not be found at all. */
  isOfLoss: boolean
}

/** Sends again what the audits found short, and says when that may be done on a large scale. */
export class Repairs {
  underWay: Repair | undefined
  readonly backoff: Record<WideScope, RepairBackoff>
  readonly #context: Context
  readonly #hashes: Lifecycle

  constructor(context: Context, hashes: Lifecycle) {
    // At least a few audits, however short the cycle.
    const forgetAfterMs = Math.max(context.timing.intervalMs, 4 * context.settings.auditIntervalMs)
    this.#context = context
    this.#hashes = hashes
    this.backoff = {
      region: new RepairBackoff(forgetAfterMs),
      all: new RepairBackoff(forgetAfterMs),
    }
  }

  allows(scope: WideScope): boolean {
    const isCovered = this.underWay !== undefined && WIDTH[this.underWay.scope] >= WIDTH[scope]
    return !isCovered && this.#context.nowMs >= this.backoff[scope].restUntilMs
  }

  /** Sends these hashes ahead of the backlog, and `more` with it. */
  begin(short: Finding[], more: Span[] | 'all'): void {
    const { nowMs, tally } = this.#context
    const scope = more === 'all' ? more : more.length > 0 ? 'region' : 'hash'
    let hashes = 0
    if (more === 'all') this.#hashes.makeAllDue()
    else for (const region of more) hashes += this.#hashes.makeRegionDue(region)
    this.resend(short)
    const earlier = this.underWay
    const isOfLoss = short.some(({ state }) => state === 'missing')
    if (earlier && WIDTH[earlier.scope] > WIDTH[scope]) earlier.isOfLoss ||= isOfLoss
    else this.underWay = { scope, beganAtMs: nowMs, isOfLoss: isOfLoss || !!earlier?.isOfLoss }
    tally.repairs++
    hashes = more === 'all' ? this.#hashes.scheduler.size : Math.max(hashes, short.length)
    this.#context.report({ type: 'repair', scope, hashes })
  }

  resend(short: Finding[]): void {
    for (const { probe } of short) {
      if (!this.#hashes.scheduler.isAnnounced(probe.hash)) continue
      if (!this.#hashes.sendNow(probe.hash)) this.#hashes.makeDue(probe.hash)
    }
  }

  /** Returns the scope of the repair, if all of it has now been sent. */
  end(short: Finding[]): RepairScope | undefined {
    if (this.underWay === undefined) return undefined
    const { scope, beganAtMs } = this.underWay
    if (scope !== 'hash' && !this.#hashes.hasServed(beganAtMs)) return undefined
    if (!short.every(({ probe }) => this.#hashes.isSettled(probe.key))) return undefined
    if (scope !== 'hash') this.backoff[scope].ended(beganAtMs, this.#context.nowMs)
    this.underWay = undefined
    return scope
  }
}

/**
 * The rest after a wide repair. It has no cap, since the next cycle sends everything anyway: servers
 * that drop records without end get a number of repairs that grows with the logarithm of the time.
 */
class RepairBackoff {
  restUntilMs = -Infinity
  readonly #forgetAfterMs: number
  #repairs = 0
  #neededAtMs = -Infinity

  constructor(forgetAfterMs: number) {
    this.#forgetAfterMs = forgetAfterMs
  }

  /** Audits call for such a repair. If they have not for a long time, the earlier ones lasted. */
  needed(nowMs: number): void {
    if (nowMs - this.#neededAtMs > this.#forgetAfterMs) {
      this.#repairs = 0
      this.restUntilMs = -Infinity
    }
    this.#neededAtMs = nowMs
  }

  ended(beganAtMs: number, nowMs: number): void {
    const firstRestMs = Math.max(FIRST_REST_MS, nowMs - beganAtMs)
    this.restUntilMs = nowMs + firstRestMs * GROWTH ** this.#repairs++
  }
}

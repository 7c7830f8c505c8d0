import type { Context } from './context.js'

const REPLICA_SAMPLE = 1024
const MAX_SHIFTS = 64
/** Of the time that a hash has left after a restart, the share over which it may be spread. */
const EASING_SHARE = 3 / 4

/** How many copies the sent records have, how long they live, and what rate keeps them alive. */
export class Health {
  /** The accepting receivers of the latest flights that had any. */
  readonly recentReplicas: number[] = []
  /** Records sent before this are presumed lost, and some have yet to be sent again. */
  lostAtMs: number | undefined
  readonly #context: Context
  /** Latest first: due times up to `untilMs` were moved by `byMs`, which did not age any record. */
  readonly #shifts: { untilMs: number; byMs: number }[] = []
  #landed = 0
  #easedUntilMs: number | undefined

  constructor(context: Context) {
    this.#context = context
  }

  noteReplicas(count: number): void {
    this.recentReplicas[this.#landed++ % REPLICA_SAMPLE] = count
  }

  rates(held: number, receivers: number): { demandPerSecond: number; allowedPerSecond: number } {
    const { receiverRate, replicas, catchUpPerSecond, intervalMs } = this.#context.timing
    // With no more receivers than replicas, each of them gets every hash.
    const receiversAllow =
      receiverRate === 'unlimited' || receivers === 0
        ? Infinity
        : receiverRate.recordsPerSecond * Math.max(1, receivers / replicas)
    return {
      demandPerSecond: (held / intervalMs) * 1000,
      allowedPerSecond: Math.min(catchUpPerSecond, receiversAllow),
    }
  }

  /** The earliest that the records of a hash with this due time can lapse. */
  lapsesAtMs(dueAtMs: number): number {
    let atMs = dueAtMs
    for (const { untilMs, byMs } of this.#shifts) if (atMs <= untilMs) atMs -= byMs
    return atMs + this.#context.slackMs
  }

  broughtForward(byMs: number): void {
    this.#noteShift(this.#context.nowMs, -byMs)
  }

  /** A due time for a hash that came due while the node was down, so that these make no burst. */
  eased(dueAtMs: number): number {
    const { nowMs, slackMs, settings } = this.#context
    const leewayMs = slackMs * EASING_SHARE
    if (dueAtMs >= nowMs) return dueAtMs
    if (this.#easedUntilMs === undefined) {
      this.#easedUntilMs = nowMs + leewayMs
      this.#noteShift(this.#easedUntilMs, leewayMs)
    }
    const latestMs = Math.min(dueAtMs + leewayMs, this.#easedUntilMs)
    return latestMs - settings.random() * Math.max(0, latestMs - nowMs)
  }

  /** Every hash that was due before `atMs` has been accepted since. */
  servedUntil(atMs: number): void {
    if (this.lostAtMs !== undefined && atMs > this.lostAtMs) this.lostAtMs = undefined
  }

  #noteShift(untilMs: number, byMs: number): void {
    if (this.#shifts.unshift({ untilMs, byMs }) > MAX_SHIFTS) this.#shifts.pop()
  }
}

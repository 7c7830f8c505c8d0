const FIRST_REST_MS = 15_000
const GROWTH = 4

/**
 * The rest after a wide repair. It has no cap, since the next cycle sends everything anyway: servers
 * that drop records without end get a number of repairs that grows with the logarithm of the time.
 */
export class RepairBackoff {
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

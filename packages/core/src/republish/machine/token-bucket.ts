export class TokenBucket {
  readonly burst: number
  readonly #perMs: number
  #tokens: number
  #countedAtMs: number

  constructor(perSecond: number, burst: number, nowMs: number) {
    this.burst = burst
    this.#perMs = perSecond / 1000
    this.#tokens = burst
    this.#countedAtMs = nowMs
  }

  available(nowMs: number): number {
    this.#tokens = Math.min(this.burst, this.#tokens + (nowMs - this.#countedAtMs) * this.#perMs)
    this.#countedAtMs = nowMs
    return Math.floor(this.#tokens)
  }

  spend(count: number, nowMs: number): void {
    this.available(nowMs)
    this.#tokens -= count
  }

  /** How long until `count` tokens are there. */
  waitMs(count: number, nowMs: number): number {
    return this.available(nowMs) >= count ? 0 : Math.ceil((count - this.#tokens) / this.#perMs)
  }
}

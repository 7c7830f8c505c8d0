interface Behind {
  /** The clock is behind until it has reached this. */
  untilMs: number
  /** The latest wrong time that it has given. */
  latestMs: number
  onCorrected(latestMs: number, stepMs: number): void
}

/**
 * The wall clock, watched while it is behind the newest stored id or was never set, as on a board
 * that boots in 1970. Ids stamped meanwhile would all look expired once it is set right.
 */
export class BootClock {
  readonly #wall: () => number
  #behind: Behind | undefined

  constructor(wall: () => number) {
    this.#wall = wall
  }

  get isBehind(): boolean {
    return this.#behind !== undefined
  }

  /** Reports a correction before it gives the first corrected time. */
  readonly now = (): number => {
    const nowMs = this.#wall()
    const behind = this.#behind
    if (behind === undefined) return nowMs
    if (nowMs >= behind.untilMs) {
      this.#behind = undefined
      behind.onCorrected(behind.latestMs, nowMs - behind.latestMs)
    } else if (nowMs > behind.latestMs) {
      behind.latestMs = nowMs
    }
    return nowMs
  }

  watch(behind: Behind): void {
    this.#behind = behind
  }
}

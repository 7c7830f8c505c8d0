/** Shorter steps are not worth a look at the other clocks, of which the uptime may count seconds. */
const LEAST_STEP_MS = 2000

type Uptime = { uptime(): number }

/**
 * The wall clock, which tells being set forward from time passing. The monotonic clock alone cannot,
 * since it stands still in a suspend. The system's uptime goes on, but a browser has none.
 */
export class SystemClock {
  /** Called before the first time after a step is given. `untilMs` was the last time before it. */
  onStep: ((untilMs: number, stepMs: number) => void) | undefined
  readonly #system: Uptime | undefined = globalThis.process?.getBuiltinModule?.('node:os')
  #last = this.#readAll()
  #latestMs = this.#last.wallMs

  readonly now = (): number => {
    const [beforeMs, nowMs] = [this.#latestMs, Date.now()]
    this.#latestMs = nowMs
    if (Math.abs(nowMs - beforeMs) > LEAST_STEP_MS) this.#lookForStep(beforeMs, nowMs)
    return nowMs
  }

  #lookForStep(beforeMs: number, nowMs: number): void {
    const [last, present] = [this.#last, this.#readAll()]
    this.#last = present
    const passedMs = Math.max(present.steadyMs - last.steadyMs, present.upMs - last.upMs)
    const stepMs = Math.min(present.wallMs - last.wallMs - passedMs, nowMs - beforeMs)
    if (stepMs > LEAST_STEP_MS) this.onStep?.(beforeMs, stepMs)
  }

  /** Without an uptime, no step is ever found: every sum with NaN compares as false. */
  #readAll(): { wallMs: number; steadyMs: number; upMs: number } {
    const upMs = 1000 * (this.#system?.uptime() ?? Number.NaN)
    return { wallMs: Date.now(), steadyMs: performance.now(), upMs }
  }
}

/** Ticks to a timeout. A wait is given up at most one tick late. */
const TICKS = 10

interface Wait {
  ticksLeft: number
  reject(error: Error): void
}

/** Gives up waits that last too long. One timer serves them all, which costs less than one each. */
export class Watchdog {
  readonly #timeoutMs: number
  readonly #waits = new Set<Wait>()
  #timer: ReturnType<typeof setInterval> | undefined

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs
  }

  watch<Value>(pending: Promise<Value>): Promise<Value> {
    this.#timer ??= setInterval(() => this.#tick(), this.#timeoutMs / TICKS).unref()
    return new Promise((resolve, reject) => {
      const wait = { ticksLeft: TICKS, reject }
      this.#waits.add(wait)
      pending.then(
        (value) => {
          this.#waits.delete(wait)
          resolve(value)
        },
        (error) => this.#fail(wait, error),
      )
    })
  }

  /** It counts ticks and not time, so that a process which stalled does not blame the server. */
  #tick(): void {
    for (const wait of this.#waits) {
      if (wait.ticksLeft-- > 0) continue
      this.#fail(wait, new Error(`no answer within ${this.#timeoutMs} ms`))
    }
    if (this.#waits.size > 0) return
    clearInterval(this.#timer)
    this.#timer = undefined
  }

  #fail(wait: Wait, error: Error): void {
    this.#waits.delete(wait)
    wait.reject(error)
  }
}

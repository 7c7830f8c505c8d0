import type { Logger } from '@libp2p/interface'

const RETRY_AFTER_FAULT_MS = 5_000

/** Work that is repeated until the abort, never twice at once. Each pass says when the next is due. */
export class Chore {
  readonly #pass: () => Promise<number>
  readonly #signal: AbortSignal
  readonly #log: Logger
  #state: 'waiting' | 'running' | 'running, and woken' = 'waiting'
  #timer: ReturnType<typeof setTimeout> | undefined

  constructor({ signal, log }: { signal: AbortSignal; log: Logger }, pass: () => Promise<number>) {
    this.#pass = pass
    this.#signal = signal
    this.#log = log
    signal.addEventListener('abort', () => clearTimeout(this.#timer))
    this.wake()
  }

  readonly wake = (): void => {
    if (this.#state === 'waiting') this.#runIn(0)
    else this.#state = 'running, and woken'
  }

  #runIn(delayMs: number): void {
    clearTimeout(this.#timer)
    if (!this.#signal.aborted) this.#timer = setTimeout(() => this.#run(), delayMs).unref()
  }

  async #run(): Promise<void> {
    this.#state = 'running'
    const delayMs = await this.#pass().catch((error) => {
      if (!this.#signal.aborted) this.#log.error('a pass failed - %e', error)
      return RETRY_AFTER_FAULT_MS
    })
    const wasWoken = this.#state !== 'running'
    this.#state = 'waiting'
    this.#runIn(wasWoken ? 0 : delayMs)
  }
}

import type { ContentHash } from '../ports.js'
import type { SeedReason } from '../reports.js'
import type { Context } from './context.js'
import { walkUnlessStalled } from './walk.js'

type Half = 'cached' | 'origin'

interface SeedListener {
  /** Returns whether the hash had no due time. */
  seed(hash: ContentHash): boolean
  seeded(): void
}

/** Reads holder snapshots into the scheduler: at the start, after an overflow, and on a timer. */
export class Seeder {
  readonly #context: Context
  readonly #listener: SeedListener
  readonly #halves: Half[]
  /** Halves that have not been read to their end since the start or the last overflow. */
  readonly #unread: Set<Half>
  #isSweeping = true
  #owesSweep = false
  #failures = 0
  #cancelRetry: (() => void) | undefined

  constructor(context: Context, listener: SeedListener) {
    const { holdings } = context.settings
    this.#context = context
    this.#listener = listener
    this.#halves = (['cached', 'origin'] as const).filter((half) => holdings[half])
    this.#unread = new Set(this.#halves)
  }

  /** Every held hash has a due time. */
  get isComplete(): boolean {
    return !this.#isSweeping && this.#unread.size === 0
  }

  async start(): Promise<void> {
    if (this.#halves.includes('origin')) this.#rescanLater()
    await this.#sweep('start')
  }

  /** Makes up for dropped events. A sweep under way may have passed them, so one more follows. */
  overflowed(): void {
    this.#owesSweep = true
    if (this.#isSweeping) return
    this.#isSweeping = true
    // Next turn, so that one burst of events costs one sweep.
    this.#context.timers.after(0, () => void this.#sweep('lag'))
  }

  async #sweep(reason: SeedReason): Promise<void> {
    const { timers } = this.#context
    this.#cancelRetry?.()
    this.#isSweeping = true
    if (this.#owesSweep) for (const half of this.#halves) this.#unread.add(half)
    this.#owesSweep = false
    await this.#seed(reason, [...this.#unread])
    this.#isSweeping = false
    this.#failures = this.#unread.size > 0 ? this.#failures + 1 : 0
    if (this.#owesSweep) {
      this.overflowed()
    } else if (this.#failures > 0) {
      const delayMs = this.#context.backoffMs(this.#failures)
      this.#cancelRetry = timers.after(delayMs, () => void this.#sweep('retry'))
    }
    this.#listener.seeded()
  }

  #rescanLater(): void {
    this.#context.timers.after(this.#context.settings.rescanIntervalMs, async () => {
      await this.#seed('rescan', ['origin'])
      this.#listener.seeded()
      this.#rescanLater()
    })
  }

  async #seed(reason: SeedReason, halves: Half[]): Promise<void> {
    const { scheduler, settings } = this.#context
    let added = 0
    const seedHalf = async (half: Half): Promise<void> => {
      try {
        const hashes = settings.holdings[half]?.({ signal: scheduler.signal }) ?? []
        await walkUnlessStalled(this.#context, hashes, (hash) => {
          try {
            if (this.#listener.seed(hash)) added++
          } catch (error) {
            // One malformed hash must not cost those listed after it.
            this.#context.reportFault(half, error)
          }
        })
        if (reason !== 'rescan') this.#unread.delete(half)
      } catch (error) {
        this.#context.reportFault(half, error)
      }
    }
    await Promise.all(halves.map(seedHalf))
    if (!this.#context.isStopped) this.#context.report({ type: 'seeded', reason, added })
  }
}

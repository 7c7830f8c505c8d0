import type { BlockId } from '../../content/unixfs/block.js'
import type { Holdings, HoldingsListener } from '../../files/sync/holdings.js'
import type { BlockAnnouncements } from '../holder/announcing.js'

const GATHER_MS = 200

/** Passes on the blocks that come and go, a few times a second, so that they share their lookups. */
export class HoldingsAnnouncer implements HoldingsListener {
  readonly #holdings: Holdings
  readonly #announcements: BlockAnnouncements
  readonly #changed = new Set<BlockId>()
  #timer: NodeJS.Timeout | undefined

  constructor(holdings: Holdings, announcements: BlockAnnouncements) {
    this.#holdings = holdings
    this.#announcements = announcements
  }

  get isBusy(): boolean {
    return this.#changed.size > 0 || this.#announcements.isBusy
  }

  start(): void {
    this.#announcements.start()
    this.#holdings.listener = this
  }

  onChange(added: readonly BlockId[], evicted: readonly BlockId[]): void {
    for (const ids of [added, evicted]) for (const id of ids) this.#changed.add(id)
    this.#timer ??= setTimeout(() => this.#passOn(), GATHER_MS)
  }

  async stop(): Promise<void> {
    this.#holdings.listener = undefined
    clearTimeout(this.#timer)
    await this.#announcements.stop()
  }

  #passOn(): void {
    const ids = [...this.#changed]
    this.#changed.clear()
    this.#timer = undefined
    this.#announcements.update({
      added: ids.filter((id) => this.#holdings.has(id)),
      evicted: ids.filter((id) => !this.#holdings.has(id)),
    })
  }
}

const READER_FOR_MS = 60_000
const MOST_READERS = 10_000

/** Counts run from the start. */
export interface ServingStatus {
  /** Peers that were sent a block in the last minute. */
  readers: number
  /** How often a peer has become a reader. */
  visits: number
  blocks: number
  bytes: number
}

/** Counts what has been sent, and to how many. */
export class Tally {
  /** Each reader's last block, the oldest first. */
  readonly #readAtMs = new Map<string, number>()
  readonly #totals = { visits: 0, blocks: 0, bytes: 0 }

  add(peer: string, bytes: number): void {
    this.#expire()
    if (!this.#readAtMs.delete(peer)) this.#totals.visits++
    this.#readAtMs.set(peer, performance.now())
    this.#totals.blocks++
    this.#totals.bytes += bytes
  }

  status(): ServingStatus {
    this.#expire()
    return { readers: this.#readAtMs.size, ...this.#totals }
  }

  #expire(): void {
    const sinceMs = performance.now() - READER_FOR_MS
    for (const [peer, atMs] of this.#readAtMs) {
      if (atMs > sinceMs && this.#readAtMs.size <= MOST_READERS) return
      this.#readAtMs.delete(peer)
    }
  }
}

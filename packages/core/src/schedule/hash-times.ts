import { Schedule } from './schedule.js'
import type { ContentHash } from './timing.js'

/** A packed map from hashes to times, which can be emptied a few at a time, earliest first. */
export class HashTimes {
  #schedule = new Schedule()

  get size(): number {
    return this.#schedule.queue.size
  }

  set(hash: ContentHash, atMs = 0): void {
    this.#schedule.select(hash).setDue(atMs)
  }

  /** Returns the time that the hash had, if any. */
  delete(hash: ContentHash): number | undefined {
    if (this.size === 0) return undefined
    const { dueAt } = this.#schedule.select(hash)
    this.#schedule.forget()
    this.#schedule = this.#schedule.shrunk()
    return dueAt
  }

  first(): ContentHash | undefined {
    return this.size === 0 ? undefined : this.#schedule.selectFirst()
  }
}

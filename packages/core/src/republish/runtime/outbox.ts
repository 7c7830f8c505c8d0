import type { Flight } from './flight.js'
import type { TokenBucket } from './token-bucket.js'

/** The records waiting for one receiver, and how that receiver has behaved. */
export class Outbox {
  readonly receiver: string
  readonly bucket: TokenBucket | undefined
  /** Waiting for tokens or a free send, or sending. */
  isActive = false
  failures = 0
  restUntilMs = -Infinity
  usedAtMs = -Infinity
  acceptedAtMs = -Infinity
  #urgent: Flight[] = []
  #due: Flight[] = []

  constructor(receiver: string, bucket: TokenBucket | undefined) {
    this.receiver = receiver
    this.bucket = bucket
  }

  /** Counts flights that are over, until they are taken or compacted away. */
  get size(): number {
    return this.#urgent.length + this.#due.length
  }

  get hasUrgent(): boolean {
    return this.#urgent.length > 0
  }

  add(flight: Flight): void {
    const lane = flight.isUrgent ? this.#urgent : this.#due
    lane.push(flight)
  }

  take(limit: number): Flight[] {
    const batch: Flight[] = []
    for (const lane of [this.#urgent, this.#due]) {
      let read = 0
      for (; read < lane.length && batch.length < limit; read++) {
        if (!lane[read].isOver) batch.push(lane[read])
      }
      lane.splice(0, read)
    }
    return batch
  }

  compact(): void {
    this.#urgent = this.#urgent.filter((flight) => !flight.isOver)
    this.#due = this.#due.filter((flight) => !flight.isOver)
  }
}

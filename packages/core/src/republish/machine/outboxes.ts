import type { Context } from './context.js'
import type { Delivery, Flight } from './flight.js'
import type { Send } from './protocol.js'
import { TokenBucket } from './token-bucket.js'

/** The records waiting for one receiver, and how that receiver has behaved. */
interface Outbox {
  readonly receiver: string
  readonly bucket: TokenBucket | undefined
  /** Both keep flights that are over, until they are taken or compacted away. */
  urgent: Flight[]
  due: Flight[]
  state: 'idle' | 'throttled' | 'ready' | 'sending'
  failures: number
  restUntilMs: number
  usedAtMs: number
  acceptedAtMs: number
}

const isLive = (flight: Flight): boolean => flight.phase.name !== 'over'
const sizeOf = ({ urgent, due }: Outbox): number => urgent.length + due.length

/** Makes up each receiver's batches, within its rate, and rests one that fails. */
export class Outboxes {
  readonly byReceiver = new Map<string, Outbox>()
  readonly #context: Context
  readonly #readyUrgent = new Set<Outbox>()
  readonly #readyDue = new Set<Outbox>()
  /** With the time at which each has the tokens for a batch. */
  readonly #throttled = new Map<Outbox, number>()
  #unthrottleAtMs = Infinity
  #sending = 0

  constructor(context: Context) {
    this.#context = context
  }

  get deadlineMs(): number {
    return this.#unthrottleAtMs
  }

  /** Returns false for a receiver that is resting after a failure. */
  add(receiver: string, flight: Flight): boolean {
    const { nowMs, settings } = this.#context
    const outbox = this.byReceiver.get(receiver) ?? this.#open(receiver)
    if (nowMs < outbox.restUntilMs) return false
    if (sizeOf(outbox) >= 2 * (settings.maxInFlight + settings.maxQueuedEvents)) {
      outbox.urgent = outbox.urgent.filter(isLive)
      outbox.due = outbox.due.filter(isLive)
    }
    const lane = flight.isUrgent ? outbox.urgent : outbox.due
    lane.push(flight)
    if (outbox.state === 'idle') this.#line(outbox)
    else if (flight.isUrgent && this.#readyDue.delete(outbox)) this.#readyUrgent.add(outbox)
    return true
  }

  tick(): void {
    const { nowMs } = this.#context
    if (nowMs < this.#unthrottleAtMs) return
    this.#unthrottleAtMs = Infinity
    for (const [outbox, atMs] of this.#throttled) {
      if (atMs > nowMs) {
        this.#unthrottleAtMs = Math.min(this.#unthrottleAtMs, atMs)
      } else {
        this.#throttled.delete(outbox)
        this.#line(outbox)
      }
    }
  }

  nextSend(): Send | undefined {
    const { nowMs, settings } = this.#context
    while (this.#sending < settings.maxConcurrentSends) {
      const line = this.#readyUrgent.size > 0 ? this.#readyUrgent : this.#readyDue
      const [outbox] = line
      if (outbox === undefined) break
      line.delete(outbox)
      const allowed = outbox.bucket?.available(nowMs) ?? Infinity
      const flights = take(outbox, Math.min(settings.batchSize, allowed))
      if (flights.length === 0) {
        this.#line(outbox)
        continue
      }
      outbox.state = 'sending'
      this.#sending++
      const records = flights.map(({ phase }) => (phase as Delivery).record)
      return { type: 'send', receiver: outbox.receiver, flights, records }
    }
    return undefined
  }

  answered(send: Send, accepted: number): void {
    const outbox = this.#ended(send)
    outbox.failures = 0
    if (accepted > 0) outbox.acceptedAtMs = outbox.usedAtMs
    this.#line(outbox)
    this.#count({ receiver: send.receiver, accepted, failed: send.flights.length - accepted })
  }

  /** Returns the whole queue as lost, or each of its batches would wait out a deadline of its own. */
  failed(send: Send, error: unknown): Flight[] {
    const outbox = this.#ended(send)
    const lost = send.flights.concat(take(outbox, Infinity))
    outbox.restUntilMs = this.#context.retryAtMs(++outbox.failures)
    outbox.state = 'idle'
    this.#count({ receiver: send.receiver, accepted: 0, failed: lost.length, error })
    return lost
  }

  endRests(): void {
    for (const outbox of this.byReceiver.values()) outbox.restUntilMs = -Infinity
  }

  /** How many receivers accepted a record within the last cycle. */
  countReceivers(): number {
    const sinceMs = this.#context.nowMs - this.#context.timing.longestGapMs
    let count = 0
    for (const outbox of this.byReceiver.values()) if (outbox.acceptedAtMs >= sinceMs) count++
    return count
  }

  /** Keeps memory in step with the peers in use, however many have come and gone. */
  forgetIdle(): void {
    const sinceMs = this.#context.nowMs - this.#context.timing.recordLifetimeMs
    for (const { receiver, state, usedAtMs } of this.byReceiver.values()) {
      if (state === 'idle' && usedAtMs < sinceMs) this.byReceiver.delete(receiver)
    }
  }

  #open(receiver: string): Outbox {
    const { nowMs, timing } = this.#context
    const rate = timing.receiverRate
    const outbox: Outbox = {
      receiver,
      bucket:
        rate === 'unlimited'
          ? undefined
          : new TokenBucket(rate.recordsPerSecond, rate.burst, nowMs),
      urgent: [],
      due: [],
      state: 'idle',
      failures: 0,
      restUntilMs: -Infinity,
      usedAtMs: -Infinity,
      acceptedAtMs: -Infinity,
    }
    this.byReceiver.set(receiver, outbox)
    return outbox
  }

  /** Puts an outbox that is in no line into the one that fits it. */
  #line(outbox: Outbox): void {
    const { nowMs, settings } = this.#context
    const { bucket } = outbox
    const size = Math.min(sizeOf(outbox), settings.batchSize)
    // Half a burst makes a batch worth sending, and leaves the bucket room to fill meanwhile.
    const waitMs = bucket?.waitMs(Math.min(size, Math.ceil(bucket.burst / 2)), nowMs) ?? 0
    if (size === 0) {
      outbox.state = 'idle'
    } else if (waitMs > 0) {
      outbox.state = 'throttled'
      this.#throttled.set(outbox, nowMs + waitMs)
      this.#unthrottleAtMs = Math.min(this.#unthrottleAtMs, nowMs + waitMs)
    } else {
      outbox.state = 'ready'
      const line = outbox.urgent.length > 0 ? this.#readyUrgent : this.#readyDue
      line.add(outbox)
    }
  }

  #ended({ receiver, flights }: Send): Outbox {
    const outbox = this.byReceiver.get(receiver) as Outbox
    this.#sending--
    outbox.usedAtMs = this.#context.nowMs
    // Charged now, after the receiver counted them: a slow dial then cannot bring two batches
    // closer together at its end than the rate allows.
    outbox.bucket?.spend(flights.length, outbox.usedAtMs)
    return outbox
  }

  #count(batch: { receiver: string; accepted: number; failed: number; error?: unknown }): void {
    this.#context.tally.recordsAccepted += batch.accepted
    this.#context.tally.recordsFailed += batch.failed
    this.#context.report({ type: 'sent', ...batch })
  }
}

function take({ urgent, due }: Outbox, limit: number): Flight[] {
  const batch: Flight[] = []
  for (const lane of [urgent, due]) {
    let read = 0
    for (; read < lane.length && batch.length < limit; read++) {
      if (isLive(lane[read])) batch.push(lane[read])
    }
    lane.splice(0, read)
  }
  return batch
}

import type { Context } from './context.js'
import type { Delivery, Flight } from './flight.js'
import type { Send } from './protocol.js'
import { TokenBucket } from './token-bucket.js'

/** The records waiting for one receiver, and how that receiver has behaved. */
interface SendQueue {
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
const sizeOf = ({ urgent, due }: SendQueue): number => urgent.length + due.length

/** Makes up each receiver's batches, within its rate, and rests one that fails. */
export class SendQueues {
  readonly byReceiver = new Map<string, SendQueue>()
  readonly #context: Context
  readonly #readyUrgent = new Set<SendQueue>()
  readonly #readyDue = new Set<SendQueue>()
  /** With the time at which each has the tokens for a batch. */
  readonly #throttled = new Map<SendQueue, number>()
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
    const queue = this.byReceiver.get(receiver) ?? this.#open(receiver)
    if (nowMs < queue.restUntilMs) return false
    if (sizeOf(queue) >= 2 * (settings.maxInFlight + settings.maxQueuedEvents)) {
      queue.urgent = queue.urgent.filter(isLive)
      queue.due = queue.due.filter(isLive)
    }
    const lane = flight.isUrgent ? queue.urgent : queue.due
    lane.push(flight)
    if (queue.state === 'idle') this.#line(queue)
    else if (flight.isUrgent && this.#readyDue.delete(queue)) this.#readyUrgent.add(queue)
    return true
  }

  tick(): void {
    const { nowMs } = this.#context
    if (nowMs < this.#unthrottleAtMs) return
    this.#unthrottleAtMs = Infinity
    for (const [queue, atMs] of this.#throttled) {
      if (atMs > nowMs) {
        this.#unthrottleAtMs = Math.min(this.#unthrottleAtMs, atMs)
      } else {
        this.#throttled.delete(queue)
        this.#line(queue)
      }
    }
  }

  nextSend(): Send | undefined {
    const { nowMs, settings } = this.#context
    while (this.#sending < settings.maxConcurrentSends) {
      const line = this.#readyUrgent.size > 0 ? this.#readyUrgent : this.#readyDue
      const [queue] = line
      if (queue === undefined) break
      line.delete(queue)
      const allowed = queue.bucket?.available(nowMs) ?? Infinity
      const flights = take(queue, Math.min(settings.batchSize, allowed))
      if (flights.length === 0) {
        this.#line(queue)
        continue
      }
      queue.state = 'sending'
      this.#sending++
      const records = flights.map(({ phase }) => (phase as Delivery).record)
      return { type: 'send', receiver: queue.receiver, flights, records }
    }
    return undefined
  }

  answered(send: Send, accepted: number): void {
    const queue = this.#ended(send)
    queue.failures = 0
    if (accepted > 0) queue.acceptedAtMs = queue.usedAtMs
    this.#line(queue)
    this.#count({ receiver: send.receiver, accepted, failed: send.flights.length - accepted })
  }

  /** Returns the whole queue as lost, or each of its batches would wait out a deadline of its own. */
  failed(send: Send, error: unknown): Flight[] {
    const queue = this.#ended(send)
    const lost = send.flights.concat(take(queue, Infinity))
    queue.restUntilMs = this.#context.retryAtMs(++queue.failures)
    queue.state = 'idle'
    this.#count({ receiver: send.receiver, accepted: 0, failed: lost.length, error })
    return lost
  }

  endRests(): void {
    for (const queue of this.byReceiver.values()) queue.restUntilMs = -Infinity
  }

  /** How many receivers accepted a record within the last cycle. */
  countReceivers(): number {
    const sinceMs = this.#context.nowMs - this.#context.timing.longestGapMs
    let count = 0
    for (const queue of this.byReceiver.values()) if (queue.acceptedAtMs >= sinceMs) count++
    return count
  }

  /** Keeps memory in step with the peers in use, however many have come and gone. */
  forgetIdle(): void {
    const sinceMs = this.#context.nowMs - this.#context.timing.recordLifetimeMs
    for (const { receiver, state, usedAtMs } of this.byReceiver.values()) {
      if (state === 'idle' && usedAtMs < sinceMs) this.byReceiver.delete(receiver)
    }
  }

  #open(receiver: string): SendQueue {
    const { nowMs, timing } = this.#context
    const rate = timing.receiverRate
    const queue: SendQueue = {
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
    this.byReceiver.set(receiver, queue)
    return queue
  }

  /** Puts a send queue that is in no line into the one that fits it. */
  #line(queue: SendQueue): void {
    const { nowMs, settings } = this.#context
    const { bucket } = queue
    const size = Math.min(sizeOf(queue), settings.batchSize)
    // Half a burst makes a batch worth sending, and leaves the bucket room to fill meanwhile.
    const waitMs = bucket?.waitMs(Math.min(size, Math.ceil(bucket.burst / 2)), nowMs) ?? 0
    if (size === 0) {
      queue.state = 'idle'
    } else if (waitMs > 0) {
      queue.state = 'throttled'
      this.#throttled.set(queue, nowMs + waitMs)
      this.#unthrottleAtMs = Math.min(this.#unthrottleAtMs, nowMs + waitMs)
    } else {
      queue.state = 'ready'
      const line = queue.urgent.length > 0 ? this.#readyUrgent : this.#readyDue
      line.add(queue)
    }
  }

  #ended({ receiver, flights }: Send): SendQueue {
    const queue = this.byReceiver.get(receiver) as SendQueue
    this.#sending--
    queue.usedAtMs = this.#context.nowMs
    // Charged now, after the receiver counted them: a slow dial then cannot bring two batches
    // closer together at its end than the rate allows.
    queue.bucket?.spend(flights.length, queue.usedAtMs)
    return queue
  }

  #count(batch: { receiver: string; accepted: number; failed: number; error?: unknown }): void {
    this.#context.tally.recordsAccepted += batch.accepted
    this.#context.tally.recordsFailed += batch.failed
    this.#context.report({ type: 'sent', ...batch })
  }
}

function take({ urgent, due }: SendQueue, limit: number): Flight[] {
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

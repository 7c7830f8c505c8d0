import type { ProviderRecord } from '../ports.js'
import type { Context } from './context.js'
import type { Flight } from './flight.js'
import { Outbox } from './outbox.js'
import { Alarm } from './timers.js'
import { TokenBucket } from './token-bucket.js'

interface SendListener {
  /** The receiver is there, whatever it made of the records. */
  reached(): void
  answered(flight: Flight, isAccepted: boolean): void
  unreachable(flight: Flight): void
}

/** Sends each receiver its records in batches, within its rate, and rests one that fails. */
export class Sender {
  recordsAccepted = 0
  recordsFailed = 0
  readonly #context: Context
  readonly #listener: SendListener
  readonly #outboxes = new Map<string, Outbox>()
  readonly #readyUrgent = new Set<Outbox>()
  readonly #readyDue = new Set<Outbox>()
  readonly #alarm: Alarm
  #sending = 0

  constructor(context: Context, listener: SendListener) {
    this.#context = context
    this.#listener = listener
    this.#alarm = new Alarm(context.timers, () => this.#startSends())
  }

  /** Returns false for a receiver that is resting after a failure. */
  enqueue(receiver: string, flight: Flight, nowMs: number): boolean {
    const outbox = this.#outboxes.get(receiver) ?? this.#open(receiver, nowMs)
    if (nowMs < outbox.restUntilMs) return false
    const { maxInFlight, maxQueuedEvents } = this.#context.settings
    if (outbox.size >= 2 * (maxInFlight + maxQueuedEvents)) outbox.compact()
    outbox.add(flight)
    if (!outbox.isActive) this.#activate(outbox)
    else if (flight.isUrgent && this.#readyDue.delete(outbox)) this.#readyUrgent.add(outbox)
    return true
  }

  endRests(): void {
    for (const outbox of this.#outboxes.values()) outbox.restUntilMs = -Infinity
  }

  /** How many receivers accepted a record within the last cycle. */
  countReceivers(): number {
    const sinceMs = this.#context.timers.now() - this.#context.timing.longestGapMs
    let count = 0
    for (const outbox of this.#outboxes.values()) if (outbox.acceptedAtMs >= sinceMs) count++
    return count
  }

  /** Keeps memory in step with the peers in use, however many have come and gone. */
  forgetIdleReceivers(): void {
    const sinceMs = this.#context.timers.now() - this.#context.timing.recordLifetimeMs
    for (const [receiver, outbox] of this.#outboxes) {
      if (!outbox.isActive && outbox.usedAtMs < sinceMs) this.#outboxes.delete(receiver)
    }
  }

  #open(receiver: string, nowMs: number): Outbox {
    const rate = this.#context.timing.receiverRate
    const bucket =
      rate === 'unlimited' ? undefined : new TokenBucket(rate.recordsPerSecond, rate.burst, nowMs)
    const outbox = new Outbox(receiver, bucket)
    this.#outboxes.set(receiver, outbox)
    return outbox
  }

  #activate(outbox: Outbox): void {
    const { timers, settings } = this.#context
    const { bucket } = outbox
    outbox.isActive = true
    // Half a burst makes a batch worth sending, and leaves the bucket room to fill meanwhile.
    const worthSending = Math.min(
      outbox.size,
      settings.batchSize,
      Math.ceil((bucket?.burst ?? 0) / 2),
    )
    const waitMs = bucket?.waitMs(worthSending, timers.now()) ?? 0
    if (waitMs > 0) {
      timers.after(waitMs, () => this.#activate(outbox))
      return
    }
    const line = outbox.hasUrgent ? this.#readyUrgent : this.#readyDue
    line.add(outbox)
    // Not at once: the records routed in this turn then share a batch.
    this.#alarm.ringSoon()
  }

  #startSends(): void {
    for (const line of [this.#readyUrgent, this.#readyDue]) {
      for (const outbox of line) {
        if (this.#sending >= this.#context.settings.maxConcurrentSends) return
        line.delete(outbox)
        void this.#send(outbox)
      }
    }
  }

  async #send(outbox: Outbox): Promise<void> {
    const { timers, settings } = this.#context
    const allowed = outbox.bucket?.available(timers.now()) ?? Infinity
    const batch = outbox.take(Math.min(settings.batchSize, allowed))
    if (batch.length > 0) {
      this.#sending++
      const outcome = await this.#deliver(outbox.receiver, batch)
      this.#sending--
      if (this.#context.isStopped) return
      outbox.usedAtMs = timers.now()
      // Charged now, after the receiver counted them: a slow dial then cannot bring two batches
      // closer together at its end than the rate allows.
      outbox.bucket?.spend(batch.length, outbox.usedAtMs)
      if ('error' in outcome) this.#rest(outbox, batch, outcome.error)
      else this.#count(outbox, batch, outcome.answers)
      this.#alarm.ringSoon()
    }
    outbox.isActive = false
    if (outbox.size > 0) this.#activate(outbox)
  }

  async #deliver(
    receiver: string,
    batch: Flight[],
  ): Promise<{ answers: readonly boolean[] } | { error: unknown }> {
    const { timers, settings } = this.#context
    const records = batch.map((flight) => flight.record as ProviderRecord)
    try {
      const answers = await timers.within(settings.sendTimeoutMs, 'A send', (signal) =>
        settings.network.send(receiver, records, { signal }),
      )
      if (answers?.length === records.length) return { answers }
      return { error: new TypeError('network.send must give one answer for each record') }
    } catch (error) {
      return { error }
    }
  }

  #count(outbox: Outbox, batch: Flight[], answers: readonly boolean[]): void {
    outbox.failures = 0
    this.#listener.reached()
    let accepted = 0
    for (let index = 0; index < batch.length; index++) {
      const isAccepted = answers[index] === true
      if (isAccepted) accepted++
      this.#listener.answered(batch[index], isAccepted)
    }
    if (accepted > 0) outbox.acceptedAtMs = outbox.usedAtMs
    const failed = batch.length - accepted
    this.recordsAccepted += accepted
    this.recordsFailed += failed
    this.#context.report({ type: 'sent', receiver: outbox.receiver, accepted, failed })
  }

  /** Fails the whole queue, or each of its batches would wait out a deadline of its own. */
  #rest(outbox: Outbox, batch: Flight[], error: unknown): void {
    outbox.restUntilMs = outbox.usedAtMs + this.#context.backoffMs(++outbox.failures)
    const lost = batch.concat(outbox.take(Infinity))
    for (const flight of lost) this.#listener.unreachable(flight)
    const { receiver } = outbox
    this.recordsFailed += lost.length
    this.#context.report({ type: 'sent', receiver, accepted: 0, failed: lost.length, error })
  }
}

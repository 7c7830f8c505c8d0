// When each message is sent. It is synchronous, and is told the time.
import { type Backoff, backoffMs } from '../common/retries.js'
import { sizeOf } from './messages.js'
import {
  type ExchangeReply,
  type ExchangeRequest,
  type Failure,
  MOST_READ_BYTES,
  type StoredMessage,
} from './outbox-store.js'

/** How long a killed sender's messages stay its own. */
export const LEASE_MS = 20_000
/** A sender gives up sooner, so that its sends are aborted before another's can start. */
export const TRUSTED_MS = 15_000
const RENEW_MS = 3000
/** An idle sender asks after half to all of this. */
const POLL_MS = 100
/** It reads ahead as many messages as it has sent in about this time, so a slow one hoards none. */
const READ_AHEAD_MS = 100
/** A message that has waited this long for its send goes back, for other senders to take. */
const LONGEST_WAIT_MS = 1000
const MOST_TAKEN = 2000
const STORE_BACKOFF: Backoff = { firstMs: 100, maxMs: 2000 }
/** A few lost packets in a row are chance. Only after so many is the recipient taken to be away. */
const STEADY_RESENDS = 10

export interface Policy {
  concurrency: number
  maxAttempts: number
  backoff: Backoff
  timeoutMs: number
  ackTimeoutMs: number | undefined
}

/** One try of a message. */
export interface Flight {
  readonly message: StoredMessage
  readonly startedAtMs: number
}

export class Dispatch {
  readonly #sender: string
  readonly #policy: Policy
  readonly #random: () => number
  /** The messages that are waiting or being sent, by `seq`. */
  readonly #held = new Map<number, StoredMessage>()
  /** Oldest first. `next` is the first of its messages that has not been started. */
  #waiting: { messages: StoredMessage[]; next: number; takenAtMs: number; bytes: number }[] = []
  /** Oldest first. */
  readonly #flights = new Set<Flight>()
  #done: number[] = []
  #failed: Failure[] = []
  /** Whether the store may count a message as held that this sender has let go of. */
  #hasLetGo = false
  #asking: { request: ExchangeRequest; atMs: number } | undefined
  /** When the last request that was answered went out. */
  #renewedAtMs = -Infinity
  #pollAtMs = -Infinity
  #storeFailures = 0
  #hasMore = false
  /** Counts successes, and fades by the time since `#fadedAtMs`. */
  #recentSends = 0
  #fadedAtMs = -Infinity
  #isStopping = false
  #hasGivenUp = false

  constructor(sender: string, policy: Policy, random: () => number) {
    this.#sender = sender
    this.#policy = policy
    this.#random = random
  }

  get isStopped(): boolean {
    const isSettled = this.#hasGivenUp || !this.#hasNews
    return this.#isStopping && this.#flights.size === 0 && !this.#asking && isSettled
  }

  /** When `request` or `expire` next has something to give, unless another call comes first. */
  get wakeAtMs(): number {
    const [oldest] = this.#flights
    return Math.min(
      this.#askAtMs,
      (oldest?.startedAtMs ?? Infinity) + this.#policy.timeoutMs,
      (this.#waiting[0]?.takenAtMs ?? Infinity) + LONGEST_WAIT_MS,
      this.#held.size > 0 ? this.#renewedAtMs + TRUSTED_MS : Infinity,
    )
  }

  /** The store has a message that may be due. */
  notify(): void {
    this.#hasMore = true
  }

  stop(): void {
    this.#isStopping = true
    this.#handBack(Infinity)
  }

  /** What to ask the store now, if anything. `onReply` or `onStoreFailure` must follow. */
  request(nowMs: number): ExchangeRequest | undefined {
    if (nowMs < this.#askAtMs) return undefined
    this.#recentSends *= Math.exp((this.#fadedAtMs - nowMs) / READ_AHEAD_MS)
    this.#fadedAtMs = nowMs
    const request = {
      sender: this.#sender,
      leaseMs: LEASE_MS,
      done: this.#done,
      failed: this.#failed,
      keep: [...this.#held.keys()],
      limit: this.#room,
    }
    this.#asking = { request, atMs: nowMs }
    this.#done = []
    this.#failed = []
    this.#hasLetGo = false
    if (request.limit > 0) this.#hasMore = false
    return request
  }

  /** Gives the flights whose message was lost, which are over. */
  onReply({ taken, lost, hasMore }: ExchangeReply, nowMs: number): Flight[] {
    this.#renewedAtMs = this.#asking?.atMs ?? -Infinity
    this.#asking = undefined
    this.#storeFailures = 0
    this.#pollAtMs = nowMs + POLL_MS * (1 - this.#random() / 2)
    this.#hasMore ||= hasMore
    const ended = lost.length > 0 ? this.#lose(new Set(lost)) : []
    if (taken.length === 0) return ended
    let bytes = 0
    for (const message of taken) {
      this.#held.set(message.seq, message)
      bytes += sizeOf(message)
    }
    this.#waiting.push({ messages: taken, next: 0, takenAtMs: nowMs, bytes })
    if (this.#isStopping) this.#handBack(Infinity)
    return ended
  }

  /** The request may have been applied, so its outcomes go again, which the store then ignores. */
  onStoreFailure(nowMs: number): void {
    const request = this.#asking?.request
    this.#asking = undefined
    if (!request) return
    // The lease ends by itself, and those messages are then repeated.
    this.#hasGivenUp = this.#isStopping && request.keep.length === 0 && request.limit === 0
    this.#done = request.done.concat(this.#done)
    this.#failed = request.failed.concat(this.#failed)
    this.#hasLetGo = true
    this.#pollAtMs = nowMs + backoffMs(STORE_BACKOFF, ++this.#storeFailures, this.#random())
  }

  /** The next send to start, if any. */
  start(nowMs: number): Flight | undefined {
    if (nowMs >= this.#renewedAtMs + TRUSTED_MS) return undefined
    while (this.#flights.size < this.#policy.concurrency) {
      const batch = this.#waiting[0]
      if (!batch || nowMs >= batch.takenAtMs + LONGEST_WAIT_MS) return undefined
      const message = batch.messages[batch.next++]
      if (batch.next === batch.messages.length) this.#waiting.shift()
      const { seq, attempts, lastError = '' } = message
      if (attempts < this.#policy.maxAttempts) {
        const flight = { message, startedAtMs: nowMs }
        this.#flights.add(flight)
        return flight
      }
      // Its last try has had its time to be acknowledged.
      this.#held.delete(seq)
      this.#failed.push({ seq, attempts, lastError, delayMs: undefined })
    }
    return undefined
  }

  /** False if the flight was over already. */
  onSent(flight: Flight): boolean {
    if (!this.#end(flight)) return false
    this.#recentSends++
    const { seq, attempts } = flight.message
    const { ackTimeoutMs, backoff } = this.#policy
    if (ackTimeoutMs === undefined) this.#done.push(seq)
    else {
      const misses = attempts + 1 - STEADY_RESENDS
      const awayMs = misses > 0 ? backoffMs(backoff, misses, this.#random()) : 0
      this.#failed.push({
        seq,
        attempts: attempts + 1,
        lastError: 'Sent, and not acknowledged',
        delayMs: Math.max(ackTimeoutMs, awayMs),
      })
    }
    return true
  }

  /** Undefined if the flight was over already. */
  onFailed(flight: Flight, lastError: string, isPermanent: boolean): 'failed' | 'dead' | undefined {
    if (!this.#end(flight)) return undefined
    const attempts = flight.message.attempts + 1
    const isDead = isPermanent || attempts >= this.#policy.maxAttempts
    const delayMs = isDead ? undefined : backoffMs(this.#policy.backoff, attempts, this.#random())
    this.#failed.push({ seq: flight.message.seq, attempts, lastError, delayMs })
    return isDead ? 'dead' : 'failed'
  }

  /** The `lost` flights are over. The `late` ones have passed their deadline, and are to be failed. */
  expire(nowMs: number): { lost: Flight[]; late: Flight[] } {
    this.#handBack(nowMs - LONGEST_WAIT_MS)
    const isUntrusted = this.#held.size > 0 && nowMs >= this.#renewedAtMs + TRUSTED_MS
    const lost = isUntrusted ? this.#lose(new Set(this.#held.keys())) : []
    this.#hasLetGo ||= isUntrusted
    const late: Flight[] = []
    for (const flight of this.#flights) {
      if (nowMs < flight.startedAtMs + this.#policy.timeoutMs) break
      late.push(flight)
    }
    return { lost, late }
  }

  get #hasNews(): boolean {
    return this.#hasLetGo || this.#done.length > 0 || this.#failed.length > 0
  }

  get #askAtMs(): number {
    if (this.#asking || this.isStopped) return Infinity
    const isLastWord = this.#isStopping && this.#held.size === 0
    if (this.#storeFailures > 0 && !isLastWord) return this.#pollAtMs
    if (this.#hasNews) return -Infinity
    if (this.#room === 0) return this.#renewedAtMs + RENEW_MS
    return this.#hasMore ? -Infinity : this.#pollAtMs
  }

  /** How many more messages to take. */
  get #room(): number {
    const waitingBytes = this.#waiting.reduce((sum, { bytes }) => sum + bytes, 0)
    if (this.#isStopping || waitingBytes > MOST_READ_BYTES) return 0
    const readAhead = Math.min(Math.floor(this.#recentSends), 2 * MOST_TAKEN)
    return Math.max(0, Math.min(MOST_TAKEN, this.#policy.concurrency + readAhead - this.#held.size))
  }

  #end(flight: Flight): boolean {
    return this.#flights.delete(flight) && this.#held.delete(flight.message.seq)
  }

  #handBack(takenByMs: number): void {
    while (this.#waiting.length > 0 && this.#waiting[0].takenAtMs <= takenByMs) {
      const [{ messages, next }] = this.#waiting.splice(0, 1)
      for (const { seq } of messages.slice(next)) this.#held.delete(seq)
      this.#hasLetGo = true
    }
  }

  /** Outcomes go too, since the same reply may have taken their messages anew. */
  #lose(seqs: Set<number>): Flight[] {
    this.#handBack(Infinity)
    this.#done = this.#done.filter((seq) => !seqs.has(seq))
    this.#failed = this.#failed.filter(({ seq }) => !seqs.has(seq))
    const ended = [...this.#flights].filter(({ message }) => seqs.has(message.seq))
    for (const flight of ended) this.#end(flight)
    return ended
  }
}

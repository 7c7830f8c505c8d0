import type { ContentHash } from '../ports.js'
import type { Context } from './context.js'
import type { Flight } from './flight.js'

interface Failing {
  hash: ContentHash
  failures: number
  /** When it was first due. */
  sinceMs: number
}

/** Backs off the hashes that no receiver accepted, and all sending while none can be reached. */
export class Retries {
  /** While offline, the backlog sends one probing batch at this time, and nothing else. */
  probeAtMs = -Infinity
  readonly #context: Context
  readonly #failing = new Map<string, Failing>()
  #failedProbes = 0
  #probedAtMs = -Infinity
  #reachedAtMs = -Infinity

  constructor(context: Context) {
    this.#context = context
  }

  get isOffline(): boolean {
    return this.#failedProbes > 0
  }

  get size(): number {
    return this.#failing.size
  }

  get failingSinceMs(): number {
    let earliestMs = Infinity
    for (const { sinceMs } of this.#failing.values()) earliestMs = Math.min(earliestMs, sinceMs)
    return earliestMs
  }

  failuresOf(key: string): number {
    return this.#failing.get(key)?.failures ?? 0
  }

  /** Returns whether the hash was failing. */
  forget(key: string): boolean {
    return this.#failing.delete(key)
  }

  failed(flight: Flight): void {
    const { scheduler, timers, settings } = this.#context
    const nowMs = timers.now()
    let failing = this.#failing.get(flight.key)
    if (!failing && this.#failing.size < settings.maxInFlight + settings.maxQueuedEvents) {
      failing = { hash: flight.hash, failures: 0, sinceMs: Math.min(nowMs, flight.dueAtMs) }
      this.#failing.set(flight.key, failing)
    }
    // Past the bound a hash goes uncounted, and waits the longest backoff.
    const failures = failing ? ++failing.failures : Infinity
    scheduler.scheduleAt(flight.hash, nowMs + this.#context.backoffMs(failures))

    const nobodyAnswered = flight.record && this.#reachedAtMs < flight.startedAtMs
    if (nobodyAnswered && !this.isOffline) {
      this.#context.report({ type: 'offline' })
      this.probed()
    }
  }

  probed(): void {
    this.#probedAtMs = this.#context.timers.now()
    this.probeAtMs = this.#probedAtMs + this.#context.backoffMs(++this.#failedProbes)
  }

  /** Returns whether that ended an outage. */
  reachedReceiver(): boolean {
    this.#reachedAtMs = this.#context.timers.now()
    if (!this.isOffline) return false
    this.#failedProbes = 0
    this.probeAtMs = -Infinity
    this.#context.report({ type: 'online' })
    this.#retryAll()
    return true
  }

  /** Returns whether there is an outage to probe. */
  probeSoon(): boolean {
    if (!this.isOffline) return false
    // A probe's own lookups connect peers, and must not set off the next probe without a pause.
    this.probeAtMs = Math.min(this.probeAtMs, this.#probedAtMs + this.#context.backoffMs(1))
    this.#retryAll()
    return true
  }

  #retryAll(): void {
    const { scheduler, timers } = this.#context
    const nowMs = timers.now()
    for (const { hash } of this.#failing.values()) scheduler.scheduleAt(hash, nowMs)
  }
}

import type { Context } from './context.js'

/** Whether anyone can be reached. In an outage, one batch at a time probes, with backoff. */
export class Connectivity {
  /** As the network port last said. */
  hasPeers = true
  /** It has fewer peers than a hash has replicas, so each of them gets every record. */
  isNetworkSmall = false
  probeAtMs = -Infinity
  readonly #context: Context
  #wasSmallWhenLost = false
  #hasJoined = false
  #failedProbes = 0
  #probedAtMs = -Infinity
  #reachedAtMs = -Infinity

  constructor(context: Context) {
    this.#context = context
  }

  get isOutage(): boolean {
    return this.#failedProbes > 0
  }

  /**
   * Returns whether the records sent so far must be presumed lost: the few peers that had them all
   * went, and may have come back without them, or be others.
   */
  peersChanged(hasPeers: boolean): boolean {
    this.hasPeers = hasPeers
    if (!hasPeers) this.#wasSmallWhenLost = this.isNetworkSmall
    // What failed while the node was still dialling its first peer calls for no pause.
    else if (!this.#hasJoined) this.#probedAtMs = -Infinity
    this.#hasJoined ||= hasPeers
    return hasPeers && this.#wasSmallWhenLost
  }

  /** A flight failed. If no receiver answered anything in its time, the fault is not the hash's. */
  unansweredSince(startedAtMs: number): void {
    if (this.#reachedAtMs < startedAtMs && !this.isOutage) this.probed()
  }

  probed(): void {
    this.#probedAtMs = this.#context.nowMs
    this.probeAtMs = this.#context.retryAtMs(++this.#failedProbes)
  }

  /** Returns whether there is an outage to probe. */
  probeSoon(): boolean {
    // A probe's own lookups connect peers, and must not set off the next probe without a pause.
    this.probeAtMs = Math.min(this.probeAtMs, this.#context.retryAtMs(1, this.#probedAtMs))
    return this.isOutage
  }

  /** A receiver answered, whatever it made of the records. Returns whether that ended an outage. */
  reached(): boolean {
    const wasOutage = this.isOutage
    this.#reachedAtMs = this.#context.nowMs
    this.endOutage()
    return wasOutage
  }

  endOutage(): void {
    this.#failedProbes = 0
    this.probeAtMs = -Infinity
  }
}

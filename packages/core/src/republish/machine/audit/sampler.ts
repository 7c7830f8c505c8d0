import { around } from '../../../schedule/places.js'
import type { ContentHash } from '../../ports.js'
import type { Context } from '../context.js'
import { keyOf } from '../flight.js'
import type { Lifecycle } from '../lifecycle.js'
import type { Probe } from '../protocol.js'

/** Steps of this size spread any number of draws evenly, so no large span waits long for one. */
const GOLDEN_STEP = (Math.sqrt(5) - 1) / 2

/** Chooses the hashes to ask about, among those that the servers should have by now. */
export class Sampler {
  readonly #context: Context
  readonly #hashes: Lifecycle
  #place: number | undefined

  constructor(context: Context, hashes: Lifecycle) {
    this.#context = context
    this.#hashes = hashes
  }

  /** Undefined for a hash that is not announced, or is waiting to be sent. */
  probeOf(hash: ContentHash): Probe | undefined {
    const { scheduler, flights } = this.#hashes
    const { nowMs, timing } = this.#context
    const dueAtMs = scheduler.dueAt(hash) ?? -Infinity
    const key = keyOf(hash)
    if (dueAtMs <= nowMs || !scheduler.isAnnounced(hash) || !this.#hashes.isSettled(key)) return
    const place = around(dueAtMs / timing.intervalMs)
    return { type: 'audit', hash, key, place, isUnderWay: flights.has(key) }
  }

  /** `probes`, and up to `count` more that are not among them or `others`. */
  spread(count: number, probes: Probe[], others: Probe[] = []): Probe[] {
    const all = [...probes]
    const taken = new Set([...probes, ...others].map(({ key }) => key))
    for (let drawn = 0; drawn < count; drawn++) {
      this.#place = around((this.#place ?? this.#context.settings.random()) + GOLDEN_STEP)
      const probe = this.nearest(this.#place, 1, taken)
      if (probe === undefined) break
      taken.add(probe.key)
      all.push(probe)
    }
    return all
  }

  nearest(from: number, direction: 1 | -1, taken?: Set<string>): Probe | undefined {
    const { nowMs, timing } = this.#context
    const hash = this.#hashes.scheduler.nearestAnnounced({
      intervalMs: timing.intervalMs,
      dueAfterMs: nowMs,
      from,
      direction,
      admit: (candidate) => {
        const key = keyOf(candidate)
        return !taken?.has(key) && this.#hashes.isSettled(key)
      },
    })
    return hash && this.probeOf(hash)
  }
}

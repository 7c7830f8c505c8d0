import type { ContentHash } from '../ports.js'
import { type Context, SLICE } from './context.js'
import type { Flight } from './flight.js'
import { Sender } from './sender.js'
import { Alarm } from './timers.js'

const MAX_CONCURRENT_LOOKUPS = 8

interface RouteListener {
  reached(): void
  firstAccepted(flight: Flight): void
  /** Every receiver has answered or failed. */
  finished(flight: Flight): void
}

/** A failing shortcut is no fault of its own: the full lookup that follows reports the cause. */
export function knownReceivers(
  context: Context,
  hash: ContentHash,
  count: number,
): readonly string[] | undefined {
  try {
    return context.settings.network.knownReceivers?.(hash, count)
  } catch {
    return undefined
  }
}

/** Takes each flight to its receivers, and to the next closest in place of one that fails. */
export class Router {
  readonly sender: Sender
  readonly #context: Context
  readonly #listener: RouteListener
  readonly #unroutedUrgent = new Set<Flight>()
  readonly #unroutedDue = new Set<Flight>()
  readonly #alarm: Alarm
  #lookups = 0
  #routedThisTurn = 0

  constructor(context: Context, listener: RouteListener) {
    this.#context = context
    this.#listener = listener
    this.#alarm = new Alarm(context.timers, () => {
      this.#routedThisTurn = 0
      this.#routeWaiting()
    })
    this.sender = new Sender(context, {
      reached: () => listener.reached(),
      answered: (flight, isAccepted) => this.#answered(flight, isAccepted),
      unreachable: (flight) => this.#replaceReceiver(flight),
    })
  }

  route(flight: Flight): void {
    if (this.#tryKnown(flight)) return
    flight.isAwaitingLookup = true
    this.#lineOf(flight).add(flight)
    this.#alarm.ringSoon()
  }

  withdraw(flight: Flight): void {
    if (flight.isAwaitingLookup) this.#lineOf(flight).delete(flight)
  }

  #lineOf(flight: Flight): Set<Flight> {
    return flight.isUrgent ? this.#unroutedUrgent : this.#unroutedDue
  }

  /** Replacements stop at twice the replicas: records any further out would not be found. */
  #wanted(flight: Flight): number {
    const { replicas } = this.#context.timing
    return replicas + Math.min(flight.unreachable, replicas)
  }

  #tryKnown(flight: Flight): boolean {
    const wanted = this.#wanted(flight)
    const receivers = knownReceivers(this.#context, flight.hash, wanted)
    if (receivers) this.#assign(flight, receivers, wanted)
    return receivers !== undefined
  }

  /** One lookup tends to teach the network the receivers of the flights queued behind it. */
  #routeWaiting(): void {
    for (const line of [this.#unroutedUrgent, this.#unroutedDue]) {
      for (const flight of line) {
        if (this.#lookups >= MAX_CONCURRENT_LOOKUPS) return
        if (this.#routedThisTurn++ >= SLICE) {
          this.#alarm.ringSoon()
          return
        }
        line.delete(flight)
        if (!this.#tryKnown(flight)) void this.#lookUp(flight)
      }
    }
  }

  async #lookUp(flight: Flight): Promise<void> {
    const { timers, settings } = this.#context
    const wanted = this.#wanted(flight)
    let receivers: readonly string[] = []
    this.#lookups++
    try {
      const found = await timers.within(settings.lookupTimeoutMs, 'A lookup', (signal) =>
        settings.network.receivers(flight.hash, wanted, { signal }),
      )
      receivers = [...found]
    } catch (error) {
      this.#context.reportFault('lookup', error)
    }
    this.#lookups--
    if (!flight.isOver) this.#assign(flight, receivers, wanted)
    this.#routeWaiting()
  }

  #assign(flight: Flight, receivers: readonly string[], asked: number): void {
    const { replicas } = this.#context.timing
    const nowMs = this.#context.timers.now()
    const { tried } = flight
    const isReplacing = tried.length > 0
    flight.isAwaitingLookup = false
    for (const receiver of receivers) {
      if (tried.length - flight.unreachable >= replicas) break
      if (isReplacing && tried.includes(receiver)) continue
      tried.push(receiver)
      if (this.sender.enqueue(receiver, flight, nowMs)) flight.pending++
      else flight.unreachable++
    }
    const isShort = tried.length - flight.unreachable < replicas
    const mayBeMore = receivers.length >= asked && this.#wanted(flight) > asked
    if (isShort && mayBeMore) this.route(flight)
    else this.#checkProgress(flight)
  }

  #answered(flight: Flight, isAccepted: boolean): void {
    if (flight.isOver) return
    flight.pending--
    if (isAccepted && ++flight.accepted === 1) this.#listener.firstAccepted(flight)
    this.#checkProgress(flight)
  }

  #replaceReceiver(flight: Flight): void {
    if (flight.isOver) return
    flight.pending--
    flight.unreachable++
    if (!flight.isAwaitingLookup) this.route(flight)
  }

  #checkProgress(flight: Flight): void {
    if (flight.pending === 0 && !flight.isAwaitingLookup) {
      this.#listener.finished(flight)
    } else if (flight.accepted >= (flight.pending || 1) && flight.mostlyDoneAtMs === Infinity) {
      flight.mostlyDoneAtMs = this.#context.timers.now()
    }
  }
}

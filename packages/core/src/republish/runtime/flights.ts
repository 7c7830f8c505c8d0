import type { ContentHash, Coverage } from '../ports.js'
import { type Context, SLICE } from './context.js'
import { Flight, keyOf } from './flight.js'
import { Router } from './router.js'
import type { Sender } from './sender.js'
import { timeoutError } from './timers.js'

/** How often a full window is searched for stragglers. */
export const FULL_WINDOW_CHECK_MS = 1_000

interface FlightListener {
  reached(): void
  firstAccepted(flight: Flight): void
  notHeld(flight: Flight): void
  /** The attempt is over, accepted or not. */
  landed(flight: Flight): void
}

/** The bounded window of hashes on their way: reads each one's coverage, then has it routed. */
export class Flights {
  readonly #context: Context
  readonly #listener: FlightListener
  readonly #router: Router
  readonly #byKey = new Map<string, Flight>()
  readonly #unstarted = new Set<Flight>()
  #urgentCount = 0
  #checkedForStragglersAtMs = -Infinity

  constructor(context: Context, listener: FlightListener) {
    this.#context = context
    this.#listener = listener
    this.#router = new Router(context, {
      reached: () => listener.reached(),
      firstAccepted: (flight) => listener.firstAccepted(flight),
      finished: (flight) => this.#land(flight),
    })
  }

  get sender(): Sender {
    return this.#router.sender
  }

  get size(): number {
    return this.#byKey.size
  }

  get dueCount(): number {
    return this.#byKey.size - this.#urgentCount
  }

  get hasUnstarted(): boolean {
    return this.#unstarted.size > 0
  }

  get(hash: ContentHash): Flight | undefined {
    return this.#byKey.get(keyOf(hash))
  }

  /** Of the flights that most receivers have yet to accept. */
  earliest(time: 'dueAtMs' | 'startedAtMs'): number {
    let earliestMs = Infinity
    for (const flight of this.#byKey.values()) {
      if (flight.mostlyDoneAtMs === Infinity) earliestMs = Math.min(earliestMs, flight[time])
    }
    return earliestMs
  }

  /**
   * Lets a flight that nobody has accepted yet serve a new request too, and returns whether there
   * is one. A flight that only waits for its last receivers gives way, or the others would miss a
   * turn.
   */
  join(hash: ContentHash): boolean {
    const flight = this.get(hash)
    if (flight === undefined) return false
    flight.isReadStale = true
    if (flight.accepted > 0) this.#cutShort(flight)
    return !flight.isOver
  }

  /** Queues a hash ahead of the backlog. Returns false when the queue is full. */
  queueUrgent(hash: ContentHash, dueAtMs: number): boolean {
    if (this.#urgentCount >= this.#context.settings.maxQueuedEvents) return false
    const flight = new Flight(new Uint8Array(hash), keyOf(hash), true, dueAtMs)
    this.#urgentCount++
    this.#byKey.set(flight.key, flight)
    this.#unstarted.add(flight)
    return true
  }

  startUrgent(): void {
    let started = 0
    for (const flight of this.#unstarted) {
      if (started++ >= SLICE) return
      this.#unstarted.delete(flight)
      this.#read(flight)
    }
  }

  startDue(hash: ContentHash, dueAtMs: number): void {
    const key = keyOf(hash)
    if (this.#byKey.has(key) && this.join(hash)) return
    const flight = new Flight(hash, key, false, dueAtMs)
    this.#byKey.set(key, flight)
    this.#read(flight)
  }

  /** Ends a flight without a word to the listener. Records not yet sent stay unsent. */
  cancel(flight: Flight): void {
    flight.isOver = true
    this.#byKey.delete(flight.key)
    this.#router.withdraw(flight)
    if (!flight.isUrgent) return
    this.#urgentCount--
    this.#unstarted.delete(flight)
  }

  cancelAll(): void {
    for (const flight of this.#byKey.values()) this.cancel(flight)
  }

  /**
   * Makes room in a full window by no longer waiting for the last receivers of flights that most
   * accepted long ago. A slow receiver so loses its own records, and holds up no other.
   */
  leaveStragglers(): void {
    const { timers, settings } = this.#context
    const isFull =
      this.dueCount >= settings.maxInFlight || this.#urgentCount >= settings.maxQueuedEvents
    const nowMs = timers.now()
    if (!isFull || nowMs - this.#checkedForStragglersAtMs < FULL_WINDOW_CHECK_MS) return
    this.#checkedForStragglersAtMs = nowMs
    const longAgoMs = nowMs - settings.sendTimeoutMs
    for (const flight of this.#byKey.values()) {
      if (flight.isUrgent && flight.startedAtMs === Infinity) continue
      if (flight.startedAtMs > longAgoMs) return
      if (flight.mostlyDoneAtMs <= longAgoMs) this.#cutShort(flight)
    }
  }

  /** Checked now and then, which spares a timer for each read. */
  failStalledReads(): void {
    const { timers, settings } = this.#context
    const longAgoMs = timers.now() - settings.sendTimeoutMs
    for (const flight of this.#byKey.values()) {
      if (flight.record || flight.startedAtMs > longAgoMs) continue
      this.#failRead(flight, timeoutError('Reading a coverage', settings.sendTimeoutMs))
    }
  }

  #read(flight: Flight): void {
    flight.startedAtMs = this.#context.timers.now()
    flight.isReadStale = false
    let coverage: Coverage | Promise<Coverage>
    try {
      coverage = this.#context.settings.holdings.coverage(flight.hash)
    } catch (error) {
      this.#failRead(flight, error)
      return
    }
    if (coverage instanceof Uint8Array) {
      this.#takeOff(flight, coverage)
      return
    }
    Promise.resolve(coverage).then(
      (bitmap) => this.#takeOff(flight, bitmap),
      (error) => this.#failRead(flight, error),
    )
  }

  #takeOff(flight: Flight, coverage: Coverage): void {
    if (flight.isOver) return
    if (!(coverage instanceof Uint8Array)) {
      this.#failRead(flight, new TypeError('holdings.coverage must give a Uint8Array'))
    } else if (coverage.some((byte) => byte !== 0)) {
      flight.record = { hash: flight.hash, coverage }
      this.#router.route(flight)
    } else if (flight.isReadStale) {
      this.#read(flight)
    } else {
      this.cancel(flight)
      this.#listener.notHeld(flight)
    }
  }

  #failRead(flight: Flight, error: unknown): void {
    if (flight.isOver) return
    this.#context.reportFault('coverage', error)
    this.#land(flight)
  }

  #cutShort(flight: Flight): void {
    this.sender.recordsFailed += flight.pending
    this.#land(flight)
  }

  #land(flight: Flight): void {
    this.cancel(flight)
    this.#listener.landed(flight)
  }
}

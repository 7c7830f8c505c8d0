import type { Flight } from './flight.js'

const MAX_CONCURRENT_LOOKUPS = 8
const MAX_SCOUTS = 6

/** A stretch of the line that one scout goes through, last first. It keeps flights that have left. */
export type Stretch = Flight[]

/**
 * The flights that wait for a lookup. They leave in order, so that each receiver is dialled once.
 * But neighbours mostly need the same lookup, so scouts run those of the regions further down the
 * line meanwhile, only for the network port to remember.
 */
export class LookupQueue {
  /** The urgent flights, and then the others. */
  readonly lines = [new Set<Flight>(), new Set<Flight>()] as const
  /** The network port knew the answer of the last lookup afterwards. If not, scouts are of no use. */
  isRemembered = false
  readonly #unscouted = new Set<Flight>()
  readonly #paused: Stretch[] = []
  #lookups = 0
  #scouts = 0

  add(flight: Flight): void {
    this.lines[flight.isUrgent ? 0 : 1].add(flight)
    if (!flight.isUrgent) this.#unscouted.add(flight)
  }

  delete(flight: Flight): void {
    this.lines[flight.isUrgent ? 0 : 1].delete(flight)
    this.#unscouted.delete(flight)
    if (this.lines[1].size === 0) this.#paused.length = 0
  }

  /** Whether the first flight of this line may have a lookup now. */
  hasRoomFor(line: Set<Flight>): boolean {
    const isScouted = this.isRemembered && line === this.lines[1]
    const room = MAX_CONCURRENT_LOOKUPS - (isScouted ? MAX_SCOUTS : this.#scouts)
    return line.size > 0 && this.#lookups < room
  }

  get mayScout(): boolean {
    const isFree = this.#scouts < Math.min(MAX_SCOUTS, MAX_CONCURRENT_LOOKUPS - this.#lookups)
    return isFree && this.isRemembered && this.#paused.length + this.#unscouted.size > 0
  }

  lookupBegan(): void {
    this.#lookups++
  }

  lookupEnded(): void {
    this.#lookups--
  }

  /** Only while `mayScout`. Give it back with `scoutPaused`, at once or after its lookup. */
  takeStretch(): Stretch {
    this.#scouts++
    const paused = this.#paused.shift()
    if (paused) return paused
    const length = Math.ceil(this.#unscouted.size / MAX_SCOUTS)
    const stretch: Stretch = []
    for (const flight of this.#unscouted) {
      this.#unscouted.delete(flight)
      if (stretch.push(flight) === length) break
    }
    return stretch.reverse()
  }

  scoutPaused(stretch: Stretch): void {
    this.#scouts--
    if (stretch.length > 0 && this.lines[1].size > 0) this.#paused.push(stretch)
  }
}

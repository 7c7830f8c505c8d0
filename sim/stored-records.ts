import type { Server } from './swarm.js'

/** Past this many servers for one key, the oldest record is lost, which only counts against us. */
const SLOTS = 48
const EMPTY = 0

/** Which server holds which key's record, and since when. */
export class StoredRecords {
  /** Records that were renewed only after they had expired. */
  lapses = 0
  readonly #lifetimeMs: number
  readonly #holders: Uint32Array
  /** In whole seconds, rounded down, so that a million keys fit. */
  readonly #storedAt: Uint32Array

  constructor(keys: number, lifetimeMs: number) {
    this.#lifetimeMs = lifetimeMs
    this.#holders = new Uint32Array(keys * SLOTS)
    this.#storedAt = new Uint32Array(keys * SLOTS)
  }

  store(key: number, server: Server, nowMs: number): void {
    const holder = server.index + 1
    let chosen = key * SLOTS
    for (let slot = chosen; slot < (key + 1) * SLOTS; slot++) {
      if (this.#holders[slot] === holder || this.#holders[slot] === EMPTY) {
        chosen = slot
        break
      }
      if (this.#storedAt[slot] < this.#storedAt[chosen]) chosen = slot
    }
    const ageMs = nowMs - this.#storedAt[chosen] * 1000
    if (this.#holders[chosen] === holder && ageMs >= this.#lifetimeMs) this.lapses++
    this.#holders[chosen] = holder
    this.#storedAt[chosen] = nowMs / 1000
  }

  /** These servers lose all that they hold. */
  wipe(servers: Server[]): void {
    const wiped = new Set(servers.map(({ index }) => index + 1))
    for (let first = 0; first < this.#holders.length; first += SLOTS) {
      let kept = first
      for (let slot = first; slot < first + SLOTS && this.#holders[slot] !== EMPTY; slot++) {
        const holder = this.#holders[slot]
        this.#holders[slot] = EMPTY
        if (wiped.has(holder)) continue
        this.#storedAt[kept] = this.#storedAt[slot]
        this.#holders[kept++] = holder
      }
    }
  }

  /** How many of `servers` hold a record of the key that is alive, or younger than `maxAgeMs`. */
  countHolders(key: number, servers: Server[], nowMs: number, maxAgeMs = this.#lifetimeMs): number {
    let count = 0
    for (let slot = key * SLOTS; slot < (key + 1) * SLOTS; slot++) {
      const index = this.#holders[slot] - 1
      if (index < 0) break
      const isFresh = nowMs - this.#storedAt[slot] * 1000 < maxAgeMs
      if (isFresh && servers.some((server) => server.index === index)) count++
    }
    return count
  }
}

import type { Multiaddr } from '@multiformats/multiaddr'
import { announcedAddresses } from '../dht/network.js'
import type { KadInternals } from '../internals.js'
import { type Reachability, reachabilityOf } from '../nat/reachability.js'
import { isDecided } from '../nat/status.js'

/** libp2p opens its listeners after the services have started, all at about the same moment. */
const LISTENERS_SETTLE_MS = 50
const EVENTS = ['transport:listening', 'transport:close', 'self:peer:update'] as const

/**
 * Reports the node's addresses, sorted: once after the start, and again when they have changed.
 * It waits for them to settle, since they arrive one by one and a relay's may drop out briefly.
 */
export class AddressWatcher {
  readonly #dht: KadInternals
  readonly #settleMs: number
  readonly #onSettled: (addresses: Multiaddr[]) => void
  #settled: Multiaddr[] | undefined
  #lastSeen: string | undefined
  #timer: ReturnType<typeof setTimeout> | undefined
  #isStopped = false
  #reachability: Reachability | undefined
  #isDecided = false
  readonly #waiting: Array<() => void> = []

  constructor(dht: KadInternals, settleMs: number, onSettled: (addresses: Multiaddr[]) => void) {
    this.#dht = dht
    this.#settleMs = settleMs
    this.#onSettled = onSettled
  }

  /** The addresses last reported. */
  get settled(): Multiaddr[] {
    return this.#settled ?? []
  }

  start(): void {
    if (this.#isStopped) return
    for (const type of EVENTS) this.#dht.components.events.addEventListener(type, this.#onChange)
    this.#reachability = reachabilityOf(this.#dht.components)
    this.#reachability?.addEventListener('change', this.#onChange)
    this.#settleIn(LISTENERS_SETTLE_MS)
  }

  stop(): void {
    this.#isStopped = true
    clearTimeout(this.#timer)
    for (const type of EVENTS) this.#dht.components.events.removeEventListener(type, this.#onChange)
    this.#reachability?.removeEventListener('change', this.#onChange)
    for (const resume of this.#waiting.splice(0)) resume()
  }

  /** Whether the node still has all of `addresses`. One that is missing gets time to come back. */
  async keeps(addresses: Multiaddr[]): Promise<boolean> {
    const hasAll = (): boolean => {
      const current = new Set(this.#current().map(String))
      return addresses.every((address) => current.has(`${address}`))
    }
    if (addresses === this.#settled && !this.#isStopped && !hasAll()) {
      // libp2p has no event for an address that expires, and is slow with the others.
      this.#onChange()
      await new Promise<void>((resume) => this.#waiting.push(resume))
    }
    return hasAll()
  }

  readonly #onChange = (event?: Event): void => {
    const seen = this.#current().join(' ')
    if (seen === this.#lastSeen) return
    this.#lastSeen = seen
    const hasOpened = event?.type === 'transport:listening' || event?.type === 'change'
    const isStarting = this.#settled === undefined || (this.settled.length === 0 && hasOpened)
    this.#settleIn(isStarting ? LISTENERS_SETTLE_MS : this.#settleMs)
  }

  #settleIn(delayMs: number): void {
    clearTimeout(this.#timer)
    this.#timer = setTimeout(() => {
      const addresses = this.#current()
      this.#lastSeen = addresses.join(' ')
      for (const resume of this.#waiting.splice(0)) resume()
      if (this.#lastSeen === this.#settled?.join(' ')) return
      this.#settled = addresses
      this.#onSettled(addresses)
    }, delayMs)
  }

  /** None until the node knows how it is reached, or every record would be sent twice. */
  #current(): Multiaddr[] {
    this.#isDecided ||= this.#reachability === undefined || isDecided(this.#reachability.status())
    if (!this.#isDecided) return []
    return announcedAddresses(this.#dht).sort((a, b) => (`${a}` < `${b}` ? -1 : 1))
  }
}

import type { Multiaddr } from '@multiformats/multiaddr'
import type { KadInternals } from '../kademlia/internals.js'
import { announcedAddresses } from '../kademlia-network.js'

/** libp2p opens its listeners after the services have started, all at about the same moment. */
const LISTENERS_SETTLE_MS = 50
const EVENTS = ['transport:listening', 'self:peer:update'] as const

/**
 * Reports the node's addresses, sorted: once after the start, and again when they have changed.
 * It waits for them to settle, since they arrive one by one and a relay's may drop out briefly.
 */
export class AddressWatcher {
  readonly #dht: KadInternals
  readonly #settleMs: number
  readonly #onSettled: (addresses: Multiaddr[]) => void
  /** Each is a list of addresses as text, so the empty string means none. */
  #reported: string | undefined
  #lastSeen: string | undefined
  #timer: ReturnType<typeof setTimeout> | undefined

  constructor(dht: KadInternals, settleMs: number, onSettled: (addresses: Multiaddr[]) => void) {
    this.#dht = dht
    this.#settleMs = settleMs
    this.#onSettled = onSettled
    for (const type of EVENTS) dht.components.events.addEventListener(type, this.#onChange)
    this.#settleIn(LISTENERS_SETTLE_MS)
  }

  stop(): void {
    clearTimeout(this.#timer)
    for (const type of EVENTS) this.#dht.components.events.removeEventListener(type, this.#onChange)
  }

  readonly #onChange = ({ type }: Event): void => {
    const seen = this.#current().join(' ')
    if (seen === this.#lastSeen) return
    this.#lastSeen = seen
    const isStarting = this.#reported === undefined || (!this.#reported && type === EVENTS[0])
    this.#settleIn(isStarting ? LISTENERS_SETTLE_MS : this.#settleMs)
  }

  #settleIn(delayMs: number): void {
    clearTimeout(this.#timer)
    this.#timer = setTimeout(() => {
      const addresses = this.#current()
      this.#lastSeen = addresses.join(' ')
      if (this.#lastSeen === this.#reported) return
      this.#reported = this.#lastSeen
      this.#onSettled(addresses)
    }, delayMs)
  }

  #current(): Multiaddr[] {
    return announcedAddresses(this.#dht).sort((a, b) => (`${a}` < `${b}` ? -1 : 1))
  }
}

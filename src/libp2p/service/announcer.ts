import { NotStartedError } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Holdings } from '../../republish/ports.js'
import type { RepublisherEvent } from '../../republish/reports.js'
import { Republisher } from '../../republish/republisher.js'
import { sweepTiming } from '../../republish/sweep-timing.js'
import { datastoreProgress } from '../datastore-progress.js'
import type { KadInternals } from '../kademlia/internals.js'
import { announcedAddresses, type KademliaNetwork, kademliaNetwork } from '../kademlia-network.js'
import { kademliaPosition } from '../keyspace.js'
import type { Settings } from './settings.js'

export interface AnnouncerOptions {
  settings: Settings
  holdings: Holdings
  progressPrefix: string
  onEvent(event: RepublisherEvent): void
  onAddresses(addresses: Multiaddr[]): void
}

/**
 * Announces a node from one start to the next stop. A Republisher's progress is true of one set of
 * addresses, so when they change, a new Republisher takes over.
 */
export class Announcer {
  readonly #dht: KadInternals
  readonly #options: AnnouncerOptions
  readonly #network: KademliaNetwork
  #addresses: Multiaddr[]
  #republisher: Republisher
  /** The Republishers before this one have saved their progress. */
  #handedOver: Promise<unknown> = Promise.resolve()
  #settleTimer: ReturnType<typeof setTimeout> | undefined
  #upcomingScope: string
  #stopped = false

  constructor(dht: KadInternals, options: AnnouncerOptions) {
    this.#dht = dht
    this.#options = options
    this.#addresses = announcedAddresses(dht)
    this.#upcomingScope = this.#scopeOf(this.#addresses)
    this.#network = kademliaNetwork(
      { services: { dht } },
      {
        ...options.settings.network,
        addresses: () => this.#addresses,
        onPeer: () => this.#republisher.peersAvailable(),
      },
    )
    try {
      this.#republisher = this.#startRepublisher()
    } catch (error) {
      this.#network.close()
      throw error
    }
    dht.components.events.addEventListener('self:peer:update', this.#onSelfUpdate)
  }

  get republisher(): Republisher {
    return this.#republisher
  }

  /** Runs `wait` on the Republisher, and again on its successor if that cuts it short. */
  async outlasting(wait: (republisher: Republisher) => Promise<void>): Promise<void> {
    for (;;) {
      const republisher = this.#republisher
      try {
        return await wait(republisher)
      } catch (error) {
        if (this.#stopped) throw new NotStartedError('The node stopped. The CID stays queued.')
        if (republisher === this.#republisher) throw error
      }
    }
  }

  async stop(): Promise<void> {
    this.#stopped = true
    clearTimeout(this.#settleTimer)
    this.#dht.components.events.removeEventListener('self:peer:update', this.#onSelfUpdate)
    try {
      await Promise.all([this.#handedOver, this.#republisher.stop()])
    } finally {
      this.#network.close()
    }
  }

  readonly #onSelfUpdate = (): void => {
    const scope = this.#scopeOf(announcedAddresses(this.#dht))
    if (scope === this.#upcomingScope) return
    this.#upcomingScope = scope
    // Addresses arrive one by one, and a relay's may drop out for a moment.
    clearTimeout(this.#settleTimer)
    this.#settleTimer = setTimeout(() => this.#adopt(), this.#options.settings.addressSettleMs)
  }

  #adopt(): void {
    const addresses = announcedAddresses(this.#dht)
    if (this.#scopeOf(addresses) === this.#scopeOf(this.#addresses)) return
    this.#handedOver = Promise.allSettled([this.#handedOver, this.#republisher.stop()]).then(
      () => {},
    )
    this.#addresses = addresses
    this.#republisher = this.#startRepublisher()
    this.#options.onAddresses(addresses)
  }

  #startRepublisher(): Republisher {
    const { settings, holdings, progressPrefix: prefix, onEvent } = this.#options
    const scope = this.#scopeOf(this.#addresses)
    const saved = datastoreProgress(this.#dht.components.datastore, { scope, prefix })
    const handedOver = this.#handedOver
    const republisher = new Republisher({
      ...settings.runtime,
      holdings,
      onEvent,
      network: this.#network,
      timing: sweepTiming({ ...settings.timing, position: kademliaPosition }),
      progress: {
        cursor: () => handedOver.then(() => saved.cursor()),
        accepted: () => saved.accepted(),
        save: (update) => saved.save(update),
      },
    })
    republisher.start()
    return republisher
  }

  #scopeOf(addresses: Multiaddr[]): string {
    const { protocol, components } = this.#dht
    const names = [...new Set(addresses.map(String))].sort()
    return JSON.stringify([
      protocol,
      this.#options.settings.networkName,
      `${components.peerId}`,
      names,
    ])
  }
}

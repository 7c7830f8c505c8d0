import { NotStartedError, setMaxListeners } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { type Holdings, Republisher, type RepublisherEvent, sweepTiming } from '@softstate/core'
import { KeySet } from '@softstate/core/internal'
import { datastoreProgress } from '../datastore-progress.js'
import type { KadInternals } from '../kademlia/internals.js'
import { type KademliaNetwork, kademliaNetwork } from '../kademlia-network.js'
import { kademliaPosition } from '../keyspace.js'
import { AddressWatcher } from './address-watcher.js'
import type { Settings } from './settings.js'

interface AnnouncerOptions {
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
  readonly #watcher: AddressWatcher
  #addresses: Multiaddr[] = []
  /** The first one only collects calls. It is never started, since the addresses are not known. */
  #republisher: Republisher
  /** The Republishers before this one have saved their progress. */
  #handedOver: Promise<unknown> = Promise.resolve()
  /** The Republisher knows the held hashes, and has addresses to send them with. */
  #canRefresh = false
  #owedRefreshes: KeySet | 'all' = new KeySet()
  readonly #stopping = new AbortController()

  constructor(dht: KadInternals, options: AnnouncerOptions) {
    this.#dht = dht
    this.#options = options
    setMaxListeners(Infinity, this.stopped)
    this.#network = kademliaNetwork(
      { services: { dht } },
      {
        ...options.settings.network,
        addresses: () => this.#addresses,
        onPeer: () => this.#republisher.peersAvailable(),
      },
    )
    try {
      this.#republisher = this.#newRepublisher()
    } catch (error) {
      this.#network.close()
      throw error
    }
    const { addressSettleMs } = options.settings
    this.#watcher = new AddressWatcher(dht, addressSettleMs, (addresses) => this.#adopt(addresses))
  }

  get republisher(): Republisher {
    return this.#republisher
  }

  get stopped(): AbortSignal {
    return this.#stopping.signal
  }

  /** Runs `wait` on the Republisher, and again on its successor if that cuts it short. */
  async outlasting(wait: (republisher: Republisher) => Promise<void>): Promise<void> {
    for (;;) {
      const republisher = this.#republisher
      try {
        return await wait(republisher)
      } catch (error) {
        this.stopped.throwIfAborted()
        if (republisher === this.#republisher) throw error
      }
    }
  }

  /** As `announceAll`, but nothing is left waiting, which would pile up while the node is offline. */
  queue(hashes: Uint8Array[]): void {
    const listed = new AbortController()
    function* listing(): Generator<Uint8Array> {
      yield* hashes
      listed.abort()
    }
    this.#republisher.announceAll(listing(), { signal: listed.signal }).catch(() => {})
  }

  refresh(hash?: Uint8Array): void {
    if (this.#canRefresh) this.#republisher.refresh(hash)
    else if (hash === undefined) this.#owedRefreshes = 'all'
    else if (this.#owedRefreshes !== 'all') this.#owedRefreshes.add(hash)
  }

  async stop(): Promise<void> {
    this.#stopping.abort(new NotStartedError('The node stopped. What it stored stays queued.'))
    this.#watcher.stop()
    try {
      await Promise.all([this.#handedOver, this.#republisher.stop()])
    } finally {
      this.#network.close()
    }
  }

  #adopt(addresses: Multiaddr[]): void {
    const stopping = [this.#handedOver, this.#republisher.stop()]
    this.#handedOver = Promise.allSettled(stopping).then(() => {})
    this.#addresses = addresses
    this.#canRefresh = false
    this.#republisher = this.#newRepublisher()
    this.#republisher.start()
    this.#options.onAddresses(addresses)
  }

  readonly #onEvent = (event: RepublisherEvent): void => {
    if (event.type === 'seeded' && this.#addresses.length > 0) {
      const owed = this.#owedRefreshes
      this.#owedRefreshes = new KeySet()
      this.#canRefresh = true
      if (owed === 'all') this.refresh()
      else for (const hash of owed) this.refresh(hash)
    }
    this.#options.onEvent(event)
  }

  #newRepublisher(): Republisher {
    const { settings, holdings, progressPrefix: prefix } = this.#options
    const { protocol, components } = this.#dht
    const scope = JSON.stringify([
      protocol,
      settings.networkName,
      components.peerId,
      this.#addresses,
    ])
    const saved = datastoreProgress(components.datastore, { scope, prefix })
    const handedOver = this.#handedOver
    return new Republisher({
      ...settings.runtime,
      holdings,
      onEvent: this.#onEvent,
      network: this.#network,
      timing: sweepTiming({ ...settings.timing, position: kademliaPosition }),
      progress: {
        cursor: () => handedOver.then(() => saved.cursor()),
        accepted: () => saved.accepted(),
        save: (update) => saved.save(update),
      },
    })
  }
}

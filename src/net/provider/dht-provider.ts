import type { KadDHT } from '@libp2p/kad-dht'
import type { Multiaddr } from '@multiformats/multiaddr'
import { type ProgressStore, Republisher, type RepublisherOptions } from '@softstate/core'
import { requireDelay } from '@softstate/core/internal'
import { type KademliaNetwork, kademliaNetwork, type NetworkFigures } from '../dht/network.js'
import { WINDOW_RECORDS } from '../dht/record-sender.js'
import { internalsOf } from '../internals.js'
import { watchAddresses } from './address-watcher.js'

interface DhtProviderOptions
  extends Omit<RepublisherOptions, 'network' | 'progress'>,
    NetworkFigures {
  /** The store for records that carry `addresses`. Without one, each start announces everything. */
  progress?(addresses: Multiaddr[]): Required<ProgressStore> | undefined
  /** Records carry these addresses from now on. */
  onAddresses?(addresses: Multiaddr[]): void
  /** How long the node's addresses must stay the same before a change counts. Default: 5 s. */
  addressSettleMs?: number
}

/**
 * Keeps a node's holdings announced on its DHT, at the addresses that the node has, from one start
 * to the next stop. Both `sweepingDHT` and a shared folder announce through this.
 */
export class DhtProvider {
  /** Tell it what is added and evicted, also before `start`. Leave its start and stop to this. */
  readonly republisher: Republisher
  readonly #network: KademliaNetwork
  /** Announcing begins a moment later, once the node's listeners are open. */
  readonly start: () => void
  readonly #stopping = new AbortController()
  #addresses: Multiaddr[] = []

  /** @throws {TypeError | RangeError} For a setting unknown or out of range. */
  constructor(dht: KadDHT, options: DhtProviderOptions) {
    const { progress, onAddresses, addressSettleMs = 5_000, ...rest } = options
    const { regionTtlMs, replyTimeoutMs, queryTimeoutMs, batchSize, ...runtime } = rest
    requireDelay('addressSettleMs', addressSettleMs, 0)
    const watching = { settleMs: addressSettleMs, signal: this.#stopping.signal }
    this.start = () =>
      watchAddresses(internalsOf(dht), watching, (addresses, areKept) => {
        this.#addresses = addresses
        // Nothing is sent without an address, so such a time leaves the saved progress alone.
        const store = addresses.length === 0 ? undefined : progress?.(addresses)
        this.republisher.changeScope(store && savingOnlyIf(areKept, store))
        this.republisher.start()
        onAddresses?.(addresses)
      })
    this.#network = kademliaNetwork(
      { services: { dht } },
      {
        regionTtlMs,
        replyTimeoutMs,
        queryTimeoutMs,
        addresses: () => this.#addresses,
        onPeer: () => this.republisher.peersAvailable(),
      },
    )
    try {
      this.republisher = new Republisher({
        ...runtime,
        batchSize: batchSize ?? WINDOW_RECORDS,
        network: this.#network,
      })
    } catch (error) {
      this.#network.close()
      throw error
    }
  }

  get refusedBy(): string | undefined {
    return this.#network.refusedBy()
  }

  get hasAddress(): boolean {
    return this.#addresses.length > 0
  }

  /** Call it when the node joins its network ahead of `start`. */
  explore(): void {
    void this.#network.explore()
  }

  /** Saves the progress. Call it while the node still has its addresses. */
  async stop(): Promise<void> {
    this.#stopping.abort()
    await this.republisher.stop().finally(this.#network.close)
  }
}

/** To drop the last saves is safe: the store is then as a crash would have left it. */
function savingOnlyIf(
  maySave: () => Promise<boolean>,
  store: Required<ProgressStore>,
): ProgressStore {
  const save: ProgressStore['save'] = async (update) => {
    if (await maySave()) await store.save(update)
  }
  return { ...store, save }
}

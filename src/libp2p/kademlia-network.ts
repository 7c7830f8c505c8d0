import type { IdentifyResult, PeerId } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { ContentHash, Network, ProviderRecord } from '@softstate/core'
import { LONGEST_TIMER_MS, RegionMap, requireInRange, withDefaults } from '@softstate/core/internal'
import { withoutPeerId } from './kademlia/dialer.js'
import { internalsOf, type KadInternals } from './kademlia/internals.js'
import { PeerFinder } from './kademlia/peer-finder.js'
import { RecordSender } from './kademlia/record-sender.js'
import { KADEMLIA, kademliaPosition } from './keyspace.js'

export interface KademliaNetworkOptions {
  /** Called when a DHT server is met. Pass `() => republisher.peersAvailable()`. */
  onPeer?(): void
  /** The addresses that records carry. Default: the node's own, through the `peerInfoMapper`. */
  addresses?(): Multiaddr[]
  /** How long a region's peers are remembered. Default: 30 minutes. */
  regionTtlMs?: number
  /** How long a peer has to be dialled and to confirm one window. Default: 20 seconds. */
  replyTimeoutMs?: number
  /** How long a peer has to be dialled and to answer in a lookup. Default: 10 seconds. */
  queryTimeoutMs?: number
}

export interface KademliaNetwork extends Required<Omit<Network, 'hasPeers'>> {
  /** Closes the idle streams and stops listening to the node. Stop the Republisher first. */
  close(): void
}

/**
 * The `Network` of a `Republisher` on a libp2p Kademlia DHT. Hashes are multihash bytes, and
 * receivers are peer ids. The protocol has no field for coverage, so none is sent.
 *
 * @example
 * const network = kademliaNetwork(node, { onPeer: () => republisher.peersAvailable() })
 * const timing = sweepTiming({ position: kademliaPosition })
 * const republisher = new Republisher({ holdings, network, timing })
 * @throws {TypeError} If `node.services.dht` is not a kad-dht service.
 * @throws {RangeError} For a figure out of range.
 */
export function kademliaNetwork(
  node: { services: { dht: KadDHT } },
  options: KademliaNetworkOptions = {},
): KademliaNetwork {
  const dht = internalsOf(node.services.dht)
  return new Kademlia(dht, networkSettings(dht, options))
}

function networkSettings(
  dht: KadInternals,
  options: KademliaNetworkOptions,
): Required<KademliaNetworkOptions> {
  const settings = withDefaults<Required<KademliaNetworkOptions>>(
    {
      onPeer: () => {},
      addresses: () => announcedAddresses(dht),
      regionTtlMs: 30 * 60_000,
      replyTimeoutMs: 20_000,
      queryTimeoutMs: 10_000,
    },
    options,
  )
  requireInRange('regionTtlMs', settings.regionTtlMs, 1)
  requireInRange('replyTimeoutMs', settings.replyTimeoutMs, 1, LONGEST_TIMER_MS)
  requireInRange('queryTimeoutMs', settings.queryTimeoutMs, 1, LONGEST_TIMER_MS)
  return settings
}

/** The node's addresses that are of use on this DHT. */
export function announcedAddresses(dht: KadInternals): Multiaddr[] {
  const { peerId: id, addressManager } = dht.components
  const multiaddrs = addressManager.getAddresses().map(withoutPeerId)
  return dht.peerInfoMapper({ id, multiaddrs }).multiaddrs
}

class Kademlia implements KademliaNetwork {
  readonly #dht: KadInternals
  readonly #settings: Required<KademliaNetworkOptions>
  readonly #finder: PeerFinder
  readonly #sender: RecordSender
  readonly #regions: RegionMap

  constructor(dht: KadInternals, settings: Required<KademliaNetworkOptions>) {
    const { regionTtlMs, queryTimeoutMs, replyTimeoutMs } = settings
    this.#dht = dht
    this.#settings = settings
    // Twice as long, because records routed at a region's last moment are sent after it.
    this.#finder = new PeerFinder(dht, { queryTimeoutMs, addressLifetimeMs: 2 * regionTtlMs })
    this.#sender = new RecordSender(dht, {
      replyTimeoutMs,
      contact: (receiver) => this.#finder.contact(receiver),
    })
    this.#regions = new RegionMap({
      ...KADEMLIA,
      ttlMs: regionTtlMs,
      lookup: async (key, { signal }) => (await this.#finder.closest(key, signal)).map(located),
    })
    dht.routingTable.addEventListener('peer:add', this.#onPeerAdded)
    dht.components.events.addEventListener('peer:identify', this.#onPeerIdentified)
  }

  async receivers(
    hash: ContentHash,
    count: number,
    options: { signal: AbortSignal },
  ): Promise<readonly string[]> {
    if (this.#dht.routingTable.size === 0) return []
    // Servers drop a record that has no address, and that is no fault of theirs.
    if (this.#settings.addresses().length === 0) return []
    return this.#regions.closest(hash, count, options)
  }

  knownReceivers(hash: ContentHash, count: number): readonly string[] | undefined {
    return this.#regions.known(hash, count)
  }

  async send(
    receiver: string,
    records: readonly ProviderRecord[],
    { signal }: { signal: AbortSignal },
  ): Promise<readonly boolean[]> {
    const addresses = this.#settings.addresses().map(({ bytes }) => bytes)
    if (addresses.length === 0) return records.map(() => false)
    const keys = records.map(({ hash }) => hash)
    try {
      return await this.#sender.send(receiver, keys, { addresses, signal })
    } catch (error) {
      this.#regions.peerFailed(located(peerIdFromString(receiver)))
      throw error
    }
  }

  close(): void {
    this.#dht.routingTable.removeEventListener('peer:add', this.#onPeerAdded)
    this.#dht.components.events.removeEventListener('peer:identify', this.#onPeerIdentified)
    this.#sender.release()
  }

  readonly #onPeerAdded = ({ detail }: CustomEvent<PeerId>): void => this.#met(detail)

  /** The routing table reports only peers that are new to it, and not one that comes back. */
  readonly #onPeerIdentified = ({ detail }: CustomEvent<IdentifyResult>): void => {
    if (detail.protocols.includes(this.#dht.protocol)) this.#met(detail.peerId)
  }

  #met(id: PeerId): void {
    if (id.equals(this.#dht.components.peerId)) return
    const peer = located(id)
    this.#finder.peerConnected(peer.id)
    this.#regions.peerAppeared(peer)
    this.#settings.onPeer()
  }
}

function located(id: PeerId): { id: string; position: number } {
  return { id: id.toString(), position: kademliaPosition(id.toMultihash().bytes) }
}

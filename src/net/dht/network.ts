import { type PeerId, setMaxListeners } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { ContentHash, Network, ProviderRecord } from '@softstate/core'
import { RegionMap, requireDelay, requireInRange, withDefaults } from '@softstate/core/internal'
import { withoutPeerId } from '../addresses.js'
import { internalsOf, type KadInternals } from '../internals.js'
import { DhtClient, QUERY_TIMEOUT_MS } from './client.js'
import { isOversized } from './dht-stream.js'
import { KADEMLIA, kademliaPosition } from './keyspace.js'
import { encodeRequest, FIND_NODE, GET_PROVIDERS, listingOf } from './messages.js'
import { RecordSender } from './record-sender.js'
import { ServerConnections } from './server-connections.js'

export interface NetworkFigures {
  /** How long a region's peers are remembered. Default: 30 minutes. */
  regionTtlMs?: number
  /** How long a peer has to be dialled and to confirm one window. Default: 20 seconds. */
  replyTimeoutMs?: number
  /** How long a peer has to be dialled and to answer in a lookup or an audit. Default: 10 seconds. */
  queryTimeoutMs?: number
}

export interface KademliaNetworkOptions extends NetworkFigures {
  /** Called when a DHT server is met, or the last is lost. Pass `() => republisher.peersAvailable()`. */
  onPeer?(): void
  /** The addresses that records carry. Default: the node's own, through the `peerInfoMapper`. */
  addresses?(): Multiaddr[]
}

export interface KademliaNetwork extends Required<Network> {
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
  const settings = withDefaults<Required<KademliaNetworkOptions>>(
    {
      onPeer: () => {},
      addresses: () => announcedAddresses(dht),
      regionTtlMs: 30 * 60_000,
      replyTimeoutMs: 20_000,
      queryTimeoutMs: QUERY_TIMEOUT_MS,
    },
    options,
  )
  requireInRange('regionTtlMs', settings.regionTtlMs, 1)
  requireDelay('replyTimeoutMs', settings.replyTimeoutMs)
  requireDelay('queryTimeoutMs', settings.queryTimeoutMs)
  return new Kademlia(dht, settings)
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
  readonly #client: DhtClient
  readonly #sender: RecordSender
  readonly #regions: RegionMap
  readonly #servers: ServerConnections
  readonly #closing = new AbortController()

  constructor(dht: KadInternals, settings: Required<KademliaNetworkOptions>) {
    const { regionTtlMs, queryTimeoutMs, replyTimeoutMs } = settings
    this.#dht = dht
    this.#settings = settings
    this.#client = new DhtClient(dht, {
      queryTimeoutMs,
      // Twice as long, because records routed at a region's last moment are sent after it.
      addressLifetimeMs: 2 * regionTtlMs,
      firstServers: () => this.#servers.connected,
    })
    this.#sender = new RecordSender(dht, this.#client, replyTimeoutMs)
    this.#regions = new RegionMap({
      ...KADEMLIA,
      ttlMs: regionTtlMs,
      lookup: async (key, { signal }) => {
        const peers = await this.#client.walk(key, signal)
        return peers.map(({ id, isSilent }) => ({ ...located(id), isSilent }))
      },
    })
    this.#servers = new ServerConnections(dht, {
      signal: this.#closing.signal,
      dial: async (id, signal) =>
        (await this.#client.openStream(`${id}`, FIND_NODE, signal)).close(),
      onMet: (id) => {
        this.#regions.peerAppeared(located(id))
        settings.onPeer()
      },
      onAlone: () => settings.onPeer(),
    })
  }

  hasPeers(): boolean {
    return !this.#servers.isAlone
  }

  async receivers(
    hash: ContentHash,
    count: number,
    options: { signal: AbortSignal },
  ): Promise<readonly string[]> {
    if (this.#dht.routingTable.size + this.#servers.connected.size === 0) return []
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

  async audit(
    hash: ContentHash,
    count: number,
    { signal }: { signal: AbortSignal },
  ): Promise<readonly boolean[]> {
    const servers = await this.#regions.closestAfresh(hash, { signal })
    setMaxListeners(Infinity, signal)
    const asking = servers.slice(0, count).map((server) => this.#isListedAt(server, hash, signal))
    const answers = await Promise.allSettled(asking)
    return answers.flatMap((answer) => (answer.status === 'fulfilled' ? [answer.value] : []))
  }

  close(): void {
    this.#closing.abort()
    this.#client.close()
    this.#sender.release()
  }

  /**
   * Whether a stranger who asks `server` for the providers of `key` hears of this node. It asks on
   * a stream of its own, with no record before the question. A list so long that it may have been
   * cut counts as a yes, since sending the record again would not change it.
   */
  async #isListedAt(server: string, key: Uint8Array, signal: AbortSignal): Promise<boolean> {
    const self = this.#dht.components.peerId.toMultihash().bytes
    try {
      const request = encodeRequest(GET_PROVIDERS, key)
      const reply = await this.#client.ask(server, GET_PROVIDERS, request, signal)
      // A js server resets the stream when it has forgotten a provider's addresses.
      return reply !== undefined && listingOf(reply, key, self) !== 'missing'
    } catch (error) {
      if (isOversized(error)) return true
      throw error
    }
  }
}

function located(id: PeerId): { id: string; position: number } {
  return { id: id.toString(), position: kademliaPosition(id.toMultihash().bytes) }
}

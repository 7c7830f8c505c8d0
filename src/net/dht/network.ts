import type { PeerId } from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Network } from '@softstate/core'
import { RegionMap, requireDelay, requireInRange, withDefaults } from '@softstate/core/internal'
import { withoutPeerId } from '../addresses.js'
import { internalsOf, type KadInternals } from '../internals.js'
import { DhtClient, QUERY_TIMEOUT_MS } from './client.js'
import { RecordsRefusedError } from './delivery.js'
import { KADEMLIA, kademliaPosition } from './keyspace.js'
import { FIND_NODE } from './messages.js'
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
  /** The receiver of the last send that failed, if it answered and did not keep the records. */
  refusedBy(): string | undefined
  /** Waits for a server, and makes the first lookups before a hash needs them. It never rejects. */
  explore(): Promise<void>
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
  const defaults: Required<KademliaNetworkOptions> = {
    onPeer: () => {},
    addresses: () => announcedAddresses(dht),
    regionTtlMs: 30 * 60_000,
    replyTimeoutMs: 20_000,
    queryTimeoutMs: QUERY_TIMEOUT_MS,
  }
  const { onPeer, addresses, regionTtlMs, replyTimeoutMs, queryTimeoutMs } = withDefaults(
    defaults,
    options,
  )
  requireInRange('regionTtlMs', regionTtlMs, 1)
  requireDelay('replyTimeoutMs', replyTimeoutMs)
  requireDelay('queryTimeoutMs', queryTimeoutMs)

  const client = new DhtClient(dht, {
    queryTimeoutMs,
    // Twice as long, because records routed at a region's last moment are sent after it.
    addressLifetimeMs: 2 * regionTtlMs,
  })
  const sender = new RecordSender(dht, client, replyTimeoutMs)
  const regions = new RegionMap({
    ...KADEMLIA,
    ttlMs: regionTtlMs,
    lookup: async (key, { signal }) =>
      (await client.walk(key, signal)).map(({ id, isSilent }) => ({ ...located(id), isSilent })),
  })
  const closing = new AbortController()
  const servers = new ServerConnections(dht, {
    signal: closing.signal,
    dial: async (id, signal) => (await client.openStream(`${id}`, FIND_NODE, signal)).close(),
    onMet(id) {
      regions.peerAppeared(located(id))
      onPeer()
    },
    onAlone: onPeer,
  })
  let refusedBy: string | undefined

  return {
    refusedBy: () => refusedBy,
    hasPeers: () => !servers.isAlone,
    knownReceivers: (hash, count) => regions.known(hash, count),
    async receivers(hash, count, options) {
      if (!client.knowsServer) return []
      // Servers drop a record that has no address, and that is no fault of theirs.
      return addresses().length === 0 ? [] : regions.closest(hash, count, options)
    },
    async send(receiver, records, { signal }) {
      const own = addresses().map(({ bytes }) => bytes)
      if (own.length === 0) return records.map(() => false)
      const keys = records.map(({ hash }) => hash)
      return sender.send(receiver, keys, { addresses: own, signal }).catch((error) => {
        refusedBy = error instanceof RecordsRefusedError ? receiver : undefined
        regions.peerFailed(located(peerIdFromString(receiver)))
        throw error
      })
    },
    async audit(hash, count, { signal }) {
      const closest = (await regions.closestAfresh(hash, { signal })).slice(0, count)
      const answers = await Promise.allSettled(
        closest.map((each) => sender.isListedAt(each, hash, signal)),
      )
      return answers.flatMap((answer) => (answer.status === 'fulfilled' ? [answer.value] : []))
    },
    async explore() {
      const { signal } = closing
      // kad-dht looks up the node's own id at this moment too, so the two share their dials.
      const ownKey = dht.components.peerId.toMultihash().bytes
      await client
        .untilServerKnown(signal)
        .then(() => regions.closest(ownKey, KADEMLIA.k, { signal }))
        .catch(() => {})
    },
    close() {
      closing.abort()
      client.close()
      sender.release()
    },
  }
}

/** The node's addresses that are of use on this DHT. */
export function announcedAddresses(dht: KadInternals): Multiaddr[] {
  const { peerId: id, addressManager } = dht.components
  const multiaddrs = addressManager.getAddresses().map(withoutPeerId)
  return dht.peerInfoMapper({ id, multiaddrs }).multiaddrs
}

function located(id: PeerId): { id: string; position: number } {
  return { id: id.toString(), position: kademliaPosition(id.toMultihash().bytes) }
}

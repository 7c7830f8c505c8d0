import { type PeerId, type PeerInfo, TimeoutError } from '@libp2p/interface'
import { peerIdFromMultihash, peerIdFromString } from '@libp2p/peer-id'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { sha256 } from '@noble/hashes/sha2.js'
import { withDeadline } from '@softstate/core/internal'
import { decode as decodeDigest } from 'multiformats/hashes/digest'
import { DhtStream } from './dht-stream.js'
import { openDhtStream } from './dialer.js'
import { ExpiringMap } from './expiring-map.js'
import type { Peer } from './generated/dht.js'
import type { KadInternals } from './internals.js'
import { CLOSEST_COUNT, type Lead, lookUp } from './lookup.js'
import { closerPeers, findNodeRequest, MAX_PEERS_REPLY_BYTES } from './messages.js'

/** A peer that stalled one lookup is left out of the others for this long. */
const STALL_MEMORY_MS = 60_000
const ANY_ADDRESS = '*'
/** More than 20, so that a lookup has somewhere to go when the closest in the table are dead. */
const SEED_COUNT = 2 * CLOSEST_COUNT
/** An Ed25519 or secp256k1 key in an identity multihash is the longest peer id. */
const MAX_PEER_ID_BYTES = 44
const MOST_ADDRESSES_PARSED = 64

interface PeerFinderOptions {
  queryTimeoutMs: number
  addressLifetimeMs: number
}

/** Runs lookups from kad-dht's routing table, and remembers where the peers that it found live. */
export class PeerFinder {
  readonly #dht: KadInternals
  readonly #queryTimeoutMs: number
  /** libp2p's peer store drops an address an hour after first seeing it, even if seen again. */
  readonly #found: ExpiringMap<PeerInfo>
  /** For each peer, the addresses at which it stalled. */
  readonly #stalled = new ExpiringMap<string>(STALL_MEMORY_MS)

  constructor(dht: KadInternals, options: PeerFinderOptions) {
    this.#dht = dht
    this.#queryTimeoutMs = options.queryTimeoutMs
    this.#found = new ExpiringMap(options.addressLifetimeMs)
  }

  async closest(key: Uint8Array, signal: AbortSignal): Promise<PeerId[]> {
    const nearby = this.#dht.routingTable.closestPeers(sha256(key), { count: SEED_COUNT })
    const seeds = await Promise.all(nearby.map((id) => this.contact(id.toString())))
    const request = findNodeRequest(key)
    const peers = await lookUp({
      key,
      seeds: seeds.map(({ id, multiaddrs }) => ({ id, addresses: () => multiaddrs })),
      query: (peer, ended) => this.#query(peer, request, ended),
      signal,
    })
    for (const peer of peers) this.#found.set(peer.id.toString(), peer)
    return peers.map(({ id }) => id)
  }

  /** A peer's addresses: where a lookup found it, and what the peer store still has. */
  async contact(name: string): Promise<PeerInfo> {
    const found = this.#found.get(name)
    const id = found?.id ?? peerIdFromString(name)
    const stored = await this.#dht.components.peerStore.getInfo(id).catch(() => undefined)
    const addresses = [...(stored?.multiaddrs ?? []), ...(found?.multiaddrs ?? [])]
    const distinct = new Map(addresses.map((address) => [address.toString(), address]))
    return { id, multiaddrs: [...distinct.values()] }
  }

  peerConnected(name: string): void {
    this.#stalled.delete(name)
  }

  async #query(peer: PeerInfo, request: Uint8Array, ended: AbortSignal): Promise<Lead[]> {
    const name = peer.id.toString()
    // A dial that stalls may have had false addresses, so it rules out only those.
    let blamed = peer.multiaddrs.join(' ')
    const stalledAt = this.#stalled.get(name)
    if (stalledAt === ANY_ADDRESS || stalledAt === blamed) {
      throw new TimeoutError(`${name} stalled a moment ago`)
    }
    const deadline = { signal: ended, timeoutMs: this.#queryTimeoutMs, what: 'FIND_NODE' }
    const reply = await withDeadline(deadline, async (signal) => {
      const opened = await openDhtStream(this.#dht, peer, signal)
      const stream = new DhtStream(opened, MAX_PEERS_REPLY_BYTES)
      blamed = ANY_ADDRESS
      return stream.ask(request, signal).finally(() => stream.close())
    }).catch((error) => {
      if (error.name === 'TimeoutError' && !ended.aborted) this.#stalled.set(name, blamed)
      throw error
    })
    if (reply === undefined) throw new Error(`${name} ended the stream without an answer`)
    return closerPeers(reply).flatMap((named) => this.#leadFrom(named) ?? [])
  }

  #leadFrom(named: Peer): Lead | undefined {
    if (named.id.length > MAX_PEER_ID_BYTES || named.addresses.length === 0) return undefined
    const id = parsed(() => peerIdFromMultihash(decodeDigest(named.id.slice())))
    if (id === undefined || id.equals(this.#dht.components.peerId)) return undefined
    const addresses = (): Multiaddr[] => {
      const multiaddrs = named.addresses
        .slice(0, MOST_ADDRESSES_PARSED)
        .flatMap((bytes) => parsed(() => multiaddr(multiaddr(bytes).toString())) ?? [])
      return this.#dht.peerInfoMapper({ id, multiaddrs }).multiaddrs
    }
    return { id, addresses }
  }
}

/** An id or address of a kind that this libp2p does not know costs only itself. */
function parsed<Value>(parse: () => Value): Value | undefined {
  try {
    return parse()
  } catch {
    return undefined
  }
}

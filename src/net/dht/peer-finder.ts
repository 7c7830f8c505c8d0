import { type PeerId, type PeerInfo, TimeoutError } from '@libp2p/interface'
import { peerIdFromMultihash, peerIdFromString } from '@libp2p/peer-id'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { sha256 } from '@noble/hashes/sha2.js'
import { withDeadline } from '@softstate/core/internal'
import { decode as decodeDigest } from 'multiformats/hashes/digest'
import type { KadInternals } from '../internals.js'
import { DhtStream } from './dht-stream.js'
import { openDhtStream } from './dialer.js'
import { ExpiringMap } from './expiring-map.js'
import type { Peer } from './generated/dht.js'
import { CLOSEST_COUNT, type FoundPeer, type Lead, lookUp } from './lookup.js'
import { closerPeers, findNodeRequest, MAX_PEERS_REPLY_BYTES } from './messages.js'
import { Patience } from './patience.js'

/** A peer that stalled one lookup is left out of the others for this long. */
const STALL_MEMORY_MS = 60_000
/** From this many on, a new query ends an overdue one, or those would fill libp2p's 100 dials. */
const CROWD_OF_QUERIES = 64
const ANY_ADDRESS = '*'
/** More than 20, so that a lookup has somewhere to go when the closest in the table are dead. */
const SEED_COUNT = 2 * CLOSEST_COUNT
/** An Ed25519 or secp256k1 key in an identity multihash is the longest peer id. */
const MAX_PEER_ID_BYTES = 44
const MOST_ADDRESSES_PARSED = 64

interface PeerFinderOptions {
  queryTimeoutMs: number
  addressLifetimeMs: number
  /** Where to start while the routing table is empty: it takes a server in only after a ping. */
  firstServers?(): Iterable<string>
}

/** Runs lookups from kad-dht's routing table, and remembers where the peers that it found live. */
export class PeerFinder {
  readonly #dht: KadInternals
  readonly #queryTimeoutMs: number
  readonly #firstServers: PeerFinderOptions['firstServers']
  /** libp2p's peer store drops an address an hour after first seeing it, even if seen again. */
  readonly #found: ExpiringMap<PeerInfo>
  /** For each peer, the addresses at which it stalled. */
  readonly #stalled = new ExpiringMap<string>(STALL_MEMORY_MS)
  /** For each attempt under way. Lookups share it, so that only the first waits for a silent peer. */
  readonly #awaitedSinceMs = new Map<string, number>()
  readonly #patience = new Patience()
  /** The queries under way, oldest first, with the time at which each began. */
  readonly #running = new Map<AbortController, number>()

  constructor(dht: KadInternals, options: PeerFinderOptions) {
    this.#dht = dht
    this.#queryTimeoutMs = options.queryTimeoutMs
    this.#firstServers = options.firstServers
    this.#found = new ExpiringMap(options.addressLifetimeMs)
  }

  /** Those of the 20 closest that answer. */
  async closest(key: Uint8Array, signal: AbortSignal): Promise<PeerId[]> {
    return (await this.around(key, signal)).flatMap(({ id, isSilent }) => (isSilent ? [] : id))
  }

  async around(key: Uint8Array, signal: AbortSignal): Promise<FoundPeer[]> {
    const nearby = this.#dht.routingTable.closestPeers(sha256(key), { count: SEED_COUNT })
    const names = nearby.length > 0 ? nearby.map(String) : [...(this.#firstServers?.() ?? [])]
    const seeds = await Promise.all(names.map((name) => this.contact(name)))
    const request = findNodeRequest(key)
    const peers = await lookUp({
      key,
      seeds: seeds.map(({ id, multiaddrs }) => ({ id, addresses: () => multiaddrs })),
      query: (peer) => this.#query(peer, request),
      lateness: (peer) => this.#lateness(peer),
      signal,
    })
    for (const peer of peers) if (!peer.isSilent) this.#found.set(peer.id.toString(), peer)
    return peers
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

  /** Ends the queries that their lookups left behind. */
  close(): void {
    for (const query of this.#running.keys()) query.abort()
  }

  #makeRoom(): void {
    if (this.#running.size < CROWD_OF_QUERIES) return
    const [[oldest, startedAtMs]] = this.#running
    if (performance.now() - startedAtMs <= this.#patience.ms) return
    this.#running.delete(oldest)
    oldest.abort()
  }

  #lateness(peer: PeerInfo): number {
    const nowMs = performance.now()
    return (nowMs - (this.#awaitedSinceMs.get(attemptOn(peer)) ?? nowMs)) / this.#patience.ms
  }

  /** It outlasts its lookup, so that a slow peer ends up connected, and a silent one remembered. */
  async #query(peer: PeerInfo, request: Uint8Array): Promise<Lead[]> {
    const name = peer.id.toString()
    // A dial that stalls may have had false addresses, so it rules out only those.
    let blamed = peer.multiaddrs.join(' ')
    const stalledAt = this.#stalled.get(name)
    if (stalledAt === ANY_ADDRESS || stalledAt === blamed) {
      throw new TimeoutError(`${name} stalled a moment ago`)
    }
    this.#makeRoom()
    const query = new AbortController()
    const attempt = attemptOn(peer)
    const startedAtMs = performance.now()
    const isConnected = this.#dht.components.connectionManager.getConnections(peer.id).length > 0
    if (!this.#awaitedSinceMs.has(attempt)) this.#awaitedSinceMs.set(attempt, startedAtMs)
    this.#running.set(query, startedAtMs)
    const deadline = { signal: query.signal, timeoutMs: this.#queryTimeoutMs, what: 'FIND_NODE' }
    let reply: Uint8Array | undefined
    try {
      reply = await withDeadline(deadline, async (signal) => {
        const opened = await openDhtStream(this.#dht, peer, signal)
        const stream = new DhtStream(opened, MAX_PEERS_REPLY_BYTES)
        blamed = ANY_ADDRESS
        // A peer that opened a stream is alive, so the wait for it starts anew.
        this.#awaitedSinceMs.set(attempt, performance.now())
        return stream.ask(request, signal).finally(() => stream.close())
      })
    } catch (error) {
      const isOverdue = performance.now() - startedAtMs > this.#patience.ms
      if (isOverdue || (error as Error).name === 'TimeoutError') this.#stalled.set(name, blamed)
      throw error
    } finally {
      this.#awaitedSinceMs.delete(attempt)
      this.#running.delete(query)
    }
    this.#patience.answered(isConnected ? 'connected' : 'dialled', performance.now() - startedAtMs)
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

function attemptOn({ id, multiaddrs }: PeerInfo): string {
  return `${id} ${multiaddrs}`
}

/** An id or address of a kind that this libp2p does not know costs only itself. */
function parsed<Value>(parse: () => Value): Value | undefined {
  try {
    return parse()
  } catch {
    return undefined
  }
}

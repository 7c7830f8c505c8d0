import { once, setMaxListeners } from 'node:events'
import {
  type Connection,
  type IdentifyResult,
  InvalidPeerIdError,
  type PeerId,
  type PeerInfo,
  TimeoutError,
} from '@libp2p/interface'
import type { KadDHT } from '@libp2p/kad-dht'
import { peerIdFromString } from '@libp2p/peer-id'
import { sha256 } from '@noble/hashes/sha2.js'
import { withDeadline } from '@softstate/core/internal'
import type { LRUCache } from 'lru-cache'
import { recent } from '../../runtime/recent.js'
import { withPeerId } from '../addresses.js'
import { internalsOf, type KadInternals } from '../internals.js'
import { DhtStream } from './dht-stream.js'
import type { PeersReply } from './generated/dht.js'
import { CLOSEST_COUNT, type FoundPeer, type Lead, lookUp } from './lookup.js'
import { decodeReply, encodeRequest, FIND_NODE, leadOf, maxReplyBytes } from './messages.js'
import { ResponseTimes } from './response-times.js'

export const QUERY_TIMEOUT_MS = 10_000
const ADDRESS_LIFETIME_MS = 10 * 60_000
/** A peer that stalled one lookup is left out of the others for this long. */
const STALL_MEMORY_MS = 60_000
/** About twice as many servers as the public DHT has. */
const MOST_PEERS_REMEMBERED = 20_000
/** From this many on, a new query ends an overdue one, or those would fill libp2p's 100 dials. */
const CROWD_OF_QUERIES = 64
const ANY_ADDRESS = '*'
/** More than 20, so that a lookup has somewhere to go when the closest in the table are dead. */
const SEED_COUNT = 2 * CLOSEST_COUNT

interface DhtClientOptions {
  queryTimeoutMs?: number
  /** How long it remembers where a lookup found a peer. */
  addressLifetimeMs?: number
}

/** What a lookup asks each server on its way. Every kind of answer also names closer servers. */
interface Question {
  type: number
  /** A slow server's reply may come after the lookup has ended. */
  onReply?(reply: PeersReply, server: PeerId): void
}

const clients = new WeakMap<KadDHT, DhtClient>()

/** The node's client with the default figures, whose lookups share what they learn. */
export function clientOf(dht: KadDHT): DhtClient {
  const client = clients.get(dht) ?? new DhtClient(internalsOf(dht))
  clients.set(dht, client)
  return client
}

/**
 * Walks the DHT and asks its servers, for provider records and names alike. It starts from
 * kad-dht's routing table, and remembers where the peers that it found live.
 */
export class DhtClient {
  readonly #dht: KadInternals
  readonly #options: DhtClientOptions
  /** libp2p's peer store drops an address an hour after first seeing it, even if seen again. */
  readonly #found: LRUCache<string, PeerInfo>
  /** For each peer, the addresses at which it stalled. */
  readonly #stalled = remembering<string>(STALL_MEMORY_MS)
  /** For each attempt under way. Lookups share it, so that only the first waits for a silent peer. */
  readonly #awaitedSinceMs = new Map<string, number>()
  readonly #times = new ResponseTimes()
  /** The queries under way, oldest first, with the time at which each began. */
  readonly #running = new Map<AbortController, number>()
  /** Connected servers, to start from while the routing table is empty: it pings each one first. */
  readonly #identified = new Set<string>()
  readonly #news = new EventTarget()

  constructor(dht: KadInternals, options: DhtClientOptions = {}) {
    this.#dht = dht
    this.#options = options
    this.#found = remembering(options.addressLifetimeMs ?? ADDRESS_LIFETIME_MS)
    setMaxListeners(0, this.#news)
    dht.components.events.addEventListener('peer:identify', this.#onIdentify)
    dht.components.events.addEventListener('peer:disconnect', this.#onDisconnect)
    dht.routingTable.addEventListener('peer:add', this.#onServer)
  }

  get knowsServer(): boolean {
    return this.#dht.routingTable.size > 0 || this.#identified.size > 0
  }

  async untilServerKnown(signal: AbortSignal): Promise<void> {
    if (this.knowsServer) return
    await once(this.#news, 'server', { signal }).catch(() => {})
    signal.throwIfAborted()
  }

  /** The 20 servers closest to `key`, closest first. Those that answered are connected. */
  async walk(
    key: Uint8Array,
    signal: AbortSignal,
    question: Question = { type: FIND_NODE },
  ): Promise<FoundPeer[]> {
    const nearby = this.#dht.routingTable.closestPeers(sha256(key), { count: SEED_COUNT })
    const names = nearby.length > 0 ? nearby.map(String) : [...this.#identified]
    // With nobody else to ask, as when a group's one hub was slow, the stalled get another try.
    if (names.every((name) => this.#stalled.has(name))) this.#stalled.clear()
    const seeds = await Promise.all(names.map((name) => this.#contact(name)))
    const request = encodeRequest(question.type, key)
    const peers = await lookUp({
      key,
      seeds: seeds.map(({ id, multiaddrs }) => ({ id, addresses: () => multiaddrs })),
      query: async (peer) => {
        const reply = decodeReply(question.type, await this.#query(peer, request, question.type))
        question.onReply?.(reply, peer.id)
        return this.#leadsIn(reply)
      },
      lateness: (peer) => this.#lateness(peer),
      signal,
    })
    for (const peer of peers) if (!peer.isSilent) this.#found.set(`${peer.id}`, peer)
    return peers
  }

  /** One request on a stream of its own. Gives undefined if the server ends it with no reply. */
  ask(
    server: string,
    type: number,
    request: Uint8Array,
    stopped: AbortSignal,
  ): Promise<Uint8Array | undefined> {
    return this.#inTime(stopped, async (signal) => {
      const stream = await this.openStream(server, type, signal)
      return stream.ask(request, signal).finally(() => stream.close())
    })
  }

  /** For questions of this type. A server that is given by its id alone is dialled where it is known. */
  async openStream(
    server: string | PeerInfo,
    type: number,
    signal: AbortSignal,
  ): Promise<DhtStream> {
    const connection = await this.#connect(server, signal)
    return new DhtStream(
      await connection.newStream(this.#dht.protocol, { signal }),
      maxReplyBytes(type),
    )
  }

  async #connect(server: string | PeerInfo, signal: AbortSignal): Promise<Connection> {
    const { connectionManager } = this.#dht.components
    const { id, multiaddrs } = typeof server === 'string' ? await this.#contact(server) : server
    const target = multiaddrs.length === 0 ? id : multiaddrs.map((each) => withPeerId(each, id))
    setMaxListeners(0, signal)
    const connection =
      connectionManager
        .getConnections(id)
        .find(({ status, limits }) => status === 'open' && limits === undefined) ??
      (await connectionManager.openConnection(target, { signal }))
    if (connection.remotePeer.equals(id)) return connection
    throw new InvalidPeerIdError(`Dialled ${id} and reached ${connection.remotePeer}`)
  }

  /** Ends the queries that their lookups left behind, and stops listening to the node. */
  close(): void {
    this.#dht.components.events.removeEventListener('peer:identify', this.#onIdentify)
    this.#dht.components.events.removeEventListener('peer:disconnect', this.#onDisconnect)
    this.#dht.routingTable.removeEventListener('peer:add', this.#onServer)
    for (const query of this.#running.keys()) query.abort()
  }

  readonly #onIdentify = ({ detail }: CustomEvent<IdentifyResult>): void => {
    const { peerId, protocols, connection } = detail
    this.#stalled.delete(`${peerId}`)
    if (!protocols.includes(this.#dht.protocol) || connection.status !== 'open') return
    this.#identified.add(`${peerId}`)
    this.#onServer()
  }

  readonly #onDisconnect = ({ detail }: CustomEvent<PeerId>): void => {
    this.#identified.delete(`${detail}`)
  }

  readonly #onServer = (): void => void this.#news.dispatchEvent(new Event('server'))

  /** A peer's addresses: where a lookup found it, and what the peer store still has. */
  async #contact(name: string): Promise<PeerInfo> {
    const found = this.#found.get(name)
    const id = found?.id ?? peerIdFromString(name)
    const stored = await this.#dht.components.peerStore.getInfo(id).catch(() => undefined)
    const addresses = [...(stored?.multiaddrs ?? []), ...(found?.multiaddrs ?? [])]
    const distinct = new Map(addresses.map((address) => [address.toString(), address]))
    return { id, multiaddrs: [...distinct.values()] }
  }

  #inTime<Result>(
    signal: AbortSignal,
    work: (signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const { queryTimeoutMs: timeoutMs = QUERY_TIMEOUT_MS } = this.#options
    setMaxListeners(0, signal)
    return withDeadline({ signal, timeoutMs, what: 'A DHT request' }, work)
  }

  #makeRoom(): void {
    if (this.#running.size < CROWD_OF_QUERIES) return
    const [[oldest, startedAtMs]] = this.#running
    if (performance.now() - startedAtMs <= this.#times.overdueMs) return
    this.#running.delete(oldest)
    oldest.abort()
  }

  #lateness(peer: PeerInfo): number {
    const nowMs = performance.now()
    return (nowMs - (this.#awaitedSinceMs.get(attemptOn(peer)) ?? nowMs)) / this.#times.overdueMs
  }

  /** It outlasts its lookup, so that a slow peer ends up connected, and a silent one remembered. */
  async #query(peer: PeerInfo, request: Uint8Array, type: number): Promise<Uint8Array> {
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
    try {
      const reply = await this.#inTime(query.signal, async (signal) => {
        const stream = await this.openStream(peer, type, signal)
        blamed = ANY_ADDRESS
        // A peer that opened a stream is alive, so the wait for it starts anew.
        this.#awaitedSinceMs.set(attempt, performance.now())
        return stream.ask(request, signal).finally(() => stream.close())
      })
      if (reply === undefined) throw new Error(`${name} ended the stream without an answer`)
      this.#times.add(isConnected ? 'connected' : 'dialled', performance.now() - startedAtMs)
      return reply
    } catch (error) {
      const isOverdue = performance.now() - startedAtMs > this.#times.overdueMs
      if (isOverdue || (error as Error).name === 'TimeoutError') this.#stalled.set(name, blamed)
      throw error
    } finally {
      this.#awaitedSinceMs.delete(attempt)
      this.#running.delete(query)
    }
  }

  /** The closer servers, with only the addresses that are of use on this DHT. */
  #leadsIn({ closer }: PeersReply): Lead[] {
    return closer.flatMap((named) => {
      const lead = named.addresses.length > 0 ? leadOf(named) : undefined
      if (lead === undefined || lead.id.equals(this.#dht.components.peerId)) return []
      const { id, addresses } = lead
      return {
        id,
        addresses: () => this.#dht.peerInfoMapper({ id, multiaddrs: addresses() }).multiaddrs,
      }
    })
  }
}

function remembering<Value extends {}>(maxAgeMs: number): LRUCache<string, Value> {
  return recent(MOST_PEERS_REMEMBERED, { maxAgeMs })
}

function attemptOn({ id, multiaddrs }: PeerInfo): string {
  return `${id} ${multiaddrs}`
}

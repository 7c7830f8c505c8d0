import { setMaxListeners } from 'node:events'
import { type Connection, type IdentifyResult, KEEP_ALIVE, type PeerId } from '@libp2p/interface'
import { withDeadline } from '@softstate/core/internal'
import { Loop } from '../../runtime/loop.js'
import { type KadInternals, knownServers } from '../internals.js'
import { keepDialling } from '../redial.js'

/** Of libp2p's `maxConnections`. The rest is room for readers, and for the dials under way. */
const SHARE_TO_FILL = 1 / 2
/** Of the same. However many readers come, announcing keeps these, or it would redial each send. */
const SHARE_TO_KEEP = 1 / 10
/** Whoever dialled has this long to open a stream. */
const NEW_CONNECTION_MS = 200
/** libp2p has no event for a connection that falls idle. */
const TRIM_RETRY_MS = 1_000
/** What kad-dht gives each peer in its routing table. More means that someone wants the peer. */
const ROUTING_TABLE_TAG_VALUE = 1
const REDIAL_COUNT = 5
const REDIAL_TIMEOUT_MS = 5_000

interface ServerConnectionsOptions {
  signal: AbortSignal
  /** Rejects unless the peer still serves the DHT. */
  dial(server: PeerId, signal: AbortSignal): Promise<unknown>
  /** A server is new, or has come back. */
  onMet(server: PeerId): void
  /** The last server is gone, and none could be dialled. */
  onAlone(): void
}

/** Watches the node's connections to DHT servers: that there is one, and that there are not too many. */
export class ServerConnections {
  readonly connected = new Set<string>()
  /** A server may hang up only to save connections, so this stays false until a dial has failed too. */
  isAlone = true
  readonly #dht: KadInternals
  readonly #options: ServerConnectionsOptions
  readonly #redialling: Loop

  constructor(dht: KadInternals, options: ServerConnectionsOptions) {
    const { routingTable, components } = dht
    const { signal } = options
    this.#dht = dht
    this.#options = options
    setMaxListeners(0, signal)
    for (const server of knownServers(dht)) this.#note(server)
    const onFailure = (): void => {
      if (this.isAlone || this.connected.size > 0) return
      this.isAlone = true
      options.onAlone()
    }
    this.#redialling = keepDialling({ signal, onFailure, unref: true }, () => this.#anyServer())
    const trimming = new Loop({ signal, firstDelayMs: Infinity, unref: true }, () => this.#trim())
    this.#listen(routingTable, 'peer:add', (server: PeerId) => this.#met(server))
    // The routing table reports only peers that are new to it, and not one that comes back.
    this.#listen(components.events, 'peer:identify', ({ peerId, protocols }: IdentifyResult) => {
      if (protocols.includes(dht.protocol)) this.#met(peerId)
      else if (protocols.length > 0) this.#lost(peerId)
    })
    this.#listen(components.events, 'peer:disconnect', (peer: PeerId) => this.#lost(peer))
    this.#listen(components.events, 'connection:open', trimming.wake)
  }

  #listen<Detail>(target: EventTarget, type: string, handle: (detail: Detail) => void): void {
    const listener = (event: Event): void => handle((event as CustomEvent<Detail>).detail)
    target.addEventListener(type, listener, { signal: this.#options.signal })
  }

  #note(server: PeerId): void {
    if (this.#open(server).length === 0) return
    this.connected.add(`${server}`)
    this.isAlone = false
  }

  #met(server: PeerId): void {
    if (server.equals(this.#dht.components.peerId)) return
    this.#note(server)
    this.#options.onMet(server)
  }

  #lost(peer: PeerId): void {
    if (this.connected.delete(`${peer}`) && this.connected.size === 0) this.#redialling.wake()
  }

  /** With none connected it dials a few, from a new part of the routing table, since dead peers stay in it. */
  async #anyServer(): Promise<Connection> {
    const find = (): Connection | undefined => this.#open().find((each) => this.#isServer(each))
    const deadline = { timeoutMs: REDIAL_TIMEOUT_MS, what: 'A dial', signal: this.#options.signal }
    const dials = (find() ? [] : knownServers(this.#dht, REDIAL_COUNT)).map(async (server) => {
      await withDeadline(deadline, (signal) => this.#options.dial(server, signal))
      this.#met(server)
    })
    await Promise.allSettled(dials)
    return find() ?? Promise.reject(new Error('No DHT server answers'))
  }

  /** libp2p prunes only above its maximum, and at the maximum it refuses everyone who dials in. */
  async #trim(): Promise<number> {
    const most = this.#dht.components.connectionManager.getMaxConnections()
    const open = this.#open()
    const dialled = open.filter((each) => each.direction === 'outbound' && this.#isServer(each))
    let excess = Math.min(
      open.length - Math.ceil(most * SHARE_TO_FILL),
      dialled.length - Math.ceil(most * SHARE_TO_KEEP),
    )
    if (excess <= 0) return Infinity
    const isIdle = ({ status, streams, timeline }: Connection): boolean =>
      status === 'open' && streams.length === 0 && Date.now() - timeline.open > NEW_CONNECTION_MS
    const oldestFirst = dialled.filter(isIdle).sort((a, b) => a.timeline.open - b.timeline.open)
    for (const connection of oldestFirst) {
      if (excess <= 0 || this.#options.signal.aborted) break
      if ((await this.#isWanted(connection.remotePeer)) || !isIdle(connection)) continue
      connection.close().catch((error) => connection.abort(error))
      excess--
    }
    return TRIM_RETRY_MS
  }

  #open(peer?: PeerId): Connection[] {
    const connections = this.#dht.components.connectionManager.getConnections(peer)
    return connections.filter(({ status }) => status === 'open')
  }

  #isServer({ remotePeer }: Connection): boolean {
    return this.connected.has(`${remotePeer}`)
  }

  /** As a relay or a bootstrap peer is. */
  async #isWanted(server: PeerId): Promise<boolean> {
    const peer = await this.#dht.components.peerStore.get(server).catch(() => undefined)
    return [...(peer?.tags ?? [])].some(
      ([name, { value }]) => value > ROUTING_TABLE_TAG_VALUE || name.startsWith(KEEP_ALIVE),
    )
  }
}

import {
  type Connection,
  type IdentifyResult,
  KEEP_ALIVE,
  type PeerId,
  setMaxListeners,
} from '@libp2p/interface'
import { withDeadline } from '@softstate/core/internal'
import type { KadInternals } from '../internals.js'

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
const REDIAL_INTERVAL_MS = 20_000

interface ServerConnectionsOptions {
  dial(server: PeerId, signal: AbortSignal): Promise<unknown>
  /** A server is new, or has come back. */
  onMet(server: PeerId): void
  /** The last server is gone, and none could be dialled. */
  onAlone(): void
}

/** Watches the node's connections to DHT servers: that there is one, and that there are not too many. */
export class ServerConnections {
  readonly #dht: KadInternals
  readonly #options: ServerConnectionsOptions
  readonly #connected = new Set<string>()
  readonly #closing = new AbortController()
  /** A server may hang up only to save connections, so one loss is not yet a verdict. */
  #isInDoubt = false
  #redialledAtMs = -Infinity
  #isTrimming = false
  #trimTimer: ReturnType<typeof setTimeout> | undefined

  constructor(dht: KadInternals, options: ServerConnectionsOptions) {
    const { routingTable, components } = dht
    const { signal } = this.#closing
    this.#dht = dht
    this.#options = options
    setMaxListeners(Infinity, signal)
    for (const server of this.#knownServers(routingTable.size)) this.#note(server)
    this.#listen(routingTable, 'peer:add', (server: PeerId) => this.#met(server))
    // The routing table reports only peers that are new to it, and not one that comes back.
    this.#listen(components.events, 'peer:identify', ({ peerId, protocols }: IdentifyResult) => {
      if (protocols.includes(dht.protocol)) this.#met(peerId)
      else if (protocols.length > 0) this.#lost(peerId)
    })
    this.#listen(components.events, 'peer:disconnect', (peer: PeerId) => this.#lost(peer))
    this.#listen(components.events, 'connection:open', () => void this.#makeRoom())
  }

  get connected(): ReadonlySet<string> {
    return this.#connected
  }

  /** Whether a server is connected. While none is, asking also dials a few, now and then. */
  hasAny(): boolean {
    if (this.#connected.size > 0 || this.#isInDoubt) return true
    if (performance.now() - this.#redialledAtMs > REDIAL_INTERVAL_MS) void this.#redial()
    return false
  }

  close(): void {
    this.#closing.abort()
    clearTimeout(this.#trimTimer)
  }

  #listen<Detail>(target: EventTarget, type: string, handle: (detail: Detail) => void): void {
    const listener = (event: Event): void => handle((event as CustomEvent<Detail>).detail)
    target.addEventListener(type, listener)
    this.#closing.signal.addEventListener('abort', () => target.removeEventListener(type, listener))
  }

  #note(server: PeerId): void {
    const connections = this.#dht.components.connectionManager.getConnections(server)
    if (connections.some(({ status }) => status === 'open')) this.#connected.add(`${server}`)
  }

  #met(server: PeerId): void {
    if (server.equals(this.#dht.components.peerId)) return
    this.#note(server)
    this.#options.onMet(server)
  }

  #lost(peer: PeerId): void {
    if (!this.#connected.delete(`${peer}`) || this.#connected.size > 0 || this.#isInDoubt) return
    this.#isInDoubt = true
    void this.#redial().then(() => {
      this.#isInDoubt = false
      if (this.#connected.size === 0 && !this.#closing.signal.aborted) this.#options.onAlone()
    })
  }

  async #redial(): Promise<void> {
    const deadline = { timeoutMs: REDIAL_TIMEOUT_MS, what: 'A dial', signal: this.#closing.signal }
    const servers = this.#knownServers(REDIAL_COUNT)
    if (servers.length > 0) this.#redialledAtMs = performance.now()
    const dials = servers.map(async (server) => {
      await withDeadline(deadline, (signal) => this.#options.dial(server, signal))
      this.#met(server)
    })
    await Promise.allSettled(dials)
  }

  /** From a new part of the routing table each time, since dead peers stay in it. */
  #knownServers(count: number): PeerId[] {
    const position = crypto.getRandomValues(new Uint8Array(32))
    return count === 0 ? [] : this.#dht.routingTable.closestPeers(position, { count })
  }

  async #makeRoom(): Promise<void> {
    if (this.#isTrimming || this.#excess() <= 0) return
    clearTimeout(this.#trimTimer)
    this.#isTrimming = true
    await this.#trim()
    this.#isTrimming = false
    if (this.#closing.signal.aborted) return
    this.#trimTimer = setTimeout(() => void this.#makeRoom(), TRIM_RETRY_MS)
  }

  #excess(): number {
    const { connectionManager } = this.#dht.components
    const most = connectionManager.getMaxConnections()
    const open = connectionManager.getConnections().filter(({ status }) => status === 'open')
    const dialled = open.filter((connection) => this.#isDialledServer(connection))
    return Math.min(
      open.length - Math.ceil(most * SHARE_TO_FILL),
      dialled.length - Math.ceil(most * SHARE_TO_KEEP),
    )
  }

  /** libp2p prunes only above its maximum, and at the maximum it refuses everyone who dials in. */
  async #trim(): Promise<void> {
    const isIdle = ({ status, streams, timeline }: Connection): boolean =>
      status === 'open' && streams.length === 0 && Date.now() - timeline.open > NEW_CONNECTION_MS
    const oldestFirst = this.#dht.components.connectionManager
      .getConnections()
      .filter((connection) => this.#isDialledServer(connection) && isIdle(connection))
      .sort((a, b) => a.timeline.open - b.timeline.open)
    let excess = this.#excess()
    for (const connection of oldestFirst) {
      if (excess <= 0 || this.#closing.signal.aborted) return
      if ((await this.#isWanted(connection.remotePeer)) || !isIdle(connection)) continue
      connection.close().catch((error) => connection.abort(error))
      excess--
    }
  }

  #isDialledServer({ direction, remotePeer }: Connection): boolean {
    return direction === 'outbound' && this.#connected.has(`${remotePeer}`)
  }

  /** As a relay or a bootstrap peer is. */
  async #isWanted(server: PeerId): Promise<boolean> {
    const peer = await this.#dht.components.peerStore.get(server).catch(() => undefined)
    return [...(peer?.tags ?? [])].some(
      ([name, { value }]) => value > ROUTING_TABLE_TAG_VALUE || name.startsWith(KEEP_ALIVE),
    )
  }
}

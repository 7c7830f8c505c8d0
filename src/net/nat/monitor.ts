import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Connection } from '@libp2p/interface'
import { isNetworkAddress } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { Circuit } from '@multiformats/multiaddr-matcher'
import type { Cleanups } from '../../runtime/cleanups.js'
import { Backoff } from '../../runtime/loop.js'
import {
  familyOf,
  hostOf,
  isPlainTcp,
  portOf,
  type Scope,
  scopeOf,
  widest,
  withPort,
} from '../addresses.js'
import { clientOf } from '../dht/client.js'
import type { KadInternals, RelayTransport } from '../internals.js'
import { AUTONAT_PROTOCOL } from './autonat.js'
import { type ConnectTarget, connect, isCarried } from './connect.js'
import { type Contact, distanceTo } from './contacts.js'
import { type Context, inBackground, protect } from './context.js'
import { HolePuncher } from './hole-puncher.js'
import { isHub } from './hub-relay.js'
import { PortMapper } from './port-mapping.js'
import { PortTester } from './port-tester.js'
import { Relays } from './relays.js'
import { SavedPeers } from './saved-peers.js'
import { type ReachabilityStatus, verdictOn } from './status.js'

/** AutoNAT says yes in a few round trips, and no only after 15 seconds. Relays do not wait for that. */
const AUTONAT_HEAD_START_MS = 2_000
const PASS_INTERVAL_MS = 5_000
/** While the node is reachable, passes slow down to this. Any change still brings one at once. */
const CALM_INTERVAL_MS = 60_000
const FIRST_SEARCH_MS = 5_000
const LONGEST_SEARCH_MS = 10 * 60_000
const FIRST_VISIT_MS = 10_000
/** Go servers forget a peer's addresses 15 minutes after it has disconnected. */
const VISIT_INTERVAL_MS = 5 * 60_000

/**
 * Decides how the node is to be reached. Each pass looks at how things stand and does what is
 * missing, so a dead relay and a new outside address need no handling of their own.
 */
export class Monitor {
  readonly #context: Context
  readonly #mapper: PortMapper
  readonly #puncher: HolePuncher
  readonly #saved: SavedPeers | undefined
  readonly #port: PortTester
  readonly #relays: Relays
  #hasMetHub = false
  /** The listeners opened for a hub so far, until all are. */
  #openedForHub: Set<string> | 'all' = new Set()
  /** The peers' scope when the last whole pass began. */
  #preparedFor: Scope | undefined
  #searchAtMs = 0
  readonly #searches = new Backoff(FIRST_SEARCH_MS, LONGEST_SEARCH_MS)

  constructor(context: Context, transport: RelayTransport) {
    const { components, settings, dht, contacts, signal } = context
    this.#context = context
    this.#mapper = new PortMapper(context)
    this.#puncher = new HolePuncher(context, this.#mapper)
    this.#saved = dht && new SavedPeers(context, dht.protocol, () => this.#relays.held)
    const intervals = new Backoff(PASS_INTERVAL_MS, CALM_INTERVAL_MS)
    const loop = inBackground(context, async () => {
      const scope = contacts.scope()
      try {
        await this.#pass()
      } finally {
        this.#preparedFor = scope
        context.report()
      }
      if (settings.dialOnly || scope === undefined) return Infinity
      const intervalMs = this.status().reachable ? intervals.next() : PASS_INTERVAL_MS
      return Math.min(intervalMs, this.#port.dueInMs)
    })
    const wake = (): void => {
      intervals.reset()
      loop.wake()
    }
    this.#port = new PortTester(context, wake)
    this.#relays = new Relays(context, transport, {
      mayRelay: (contact) => settings.hubs === undefined || this.#isNamedHub(contact),
      wasRelay: (peer) => this.#saved?.wasRelay(peer) === true,
      onChange: wake,
    })
    contacts.onChange(wake)
    components.events.addEventListener('transport:listening', wake, { signal })
    signal.addEventListener('abort', () => this.#relays.withdrawAll())
    if (dht !== undefined && !settings.dialOnly) this.#stayFindable(dht)
  }

  async start(cleanups: Cleanups): Promise<void> {
    cleanups.defer(await this.#puncher.start())
    await this.#saved?.start()
    cleanups.defer(() => this.#saved?.save().catch((error) => this.#context.log.error('%e', error)))
  }

  connect(peer: ConnectTarget, signal: AbortSignal | undefined): Promise<Connection> {
    return connect(this.#context, this.#mapper, peer, signal)
  }

  status(): ReachabilityStatus {
    const { components, contacts, isMember } = this.#context
    const { mapping } = this.#mapper
    const outsideHost = mapping && hostOf(mapping.outside)
    const peers = contacts.scope()
    const listeners = this.#listeners()
    const punches = { ...this.#puncher.counts }
    const verdict = verdictOn({
      peers,
      listeners: widest(listeners.map(scopeOf)),
      declared: this.#isDeclared() ? this.#port.proof : undefined,
      mayRelay: this.#mayRelay(),
      port: peers === 'loopback' ? 'unanswered' : this.#port.state,
      mapping: mapping && {
        stability: mapping.stability,
        isOwnHost: listeners.some((address) => hostOf(address) === outsideHost),
      },
      relays: this.#relays.held.length,
      isMember,
      isPreparing: (isMember || peers !== 'loopback') && peers !== this.#preparedFor,
      isFull: this.#isFull(),
      punches,
    })
    const addresses = components.addressManager.getAddresses().map(String)
    return {
      ...verdict,
      addresses,
      ...(mapping && { outsideHost }),
      relays: this.#relays.held,
      punches,
      ...(isMember && { relayedPeers: this.#relayedPeers() }),
    }
  }

  #relayedPeers(): number {
    const byPeer = this.#context.components.connectionManager.getConnectionsMap()
    const isRelayed = (each: Connection): boolean => isCarried(this.#context, each)
    return [...byPeer.values()].filter((all) => all.length > 0 && all.every(isRelayed)).length
  }

  async #pass(): Promise<void> {
    const { contacts, signal, log, isMember } = this.#context
    if (this.#context.settings.dialOnly) return
    // Relays need no listener, so the pass goes on, and the next one tries again.
    await this.#listenIfHubMet().catch((error) => log.error('cannot listen for a hub - %e', error))
    if (this.#isDeclared() && contacts.scope() !== undefined) await this.#port.dialDeclared()
    if (contacts.scope() === 'lan') await this.#testOnLan()
    const isShut =
      !this.#mayRelay() && this.#listeners().every((own) => scopeOf(own) === 'loopback')
    const mapping = isShut ? undefined : await this.#mapper.current()
    // A member may be behind a firewall on its hub's own network, or at the far end of a tunnel.
    if (mapping === undefined) return isMember ? this.#relayIfNeeded() : undefined
    const testing = this.#testAt(mapping.outside)
    if (testing !== undefined && this.#port.state === 'checking') {
      this.#context.report()
      await Promise.race([testing, sleep(AUTONAT_HEAD_START_MS, undefined, { signal })])
    }
    await this.#relayIfNeeded()
    if (!this.#needsRelays()) return
    // Peers that were met meanwhile can give a second opinion before the verdict is out.
    await this.#mapper.current()
    this.#searchForRelays()
  }

  #needsRelays(): boolean {
    return this.#port.state !== 'open' && !this.#isDeclared()
  }

  async #relayIfNeeded(): Promise<void> {
    if (this.#needsRelays()) await this.#relays.fill()
    else this.#relays.withdrawAll()
  }

  /** Only a hub will dial a private address. */
  async #testOnLan(): Promise<void> {
    const hubs = this.#context.contacts
      .dialled()
      .filter((each) => isHub(each) && each.seenAt && scopeOf(each.seenAt) === 'lan')
    const host = hubs[0]?.seenAt && hostOf(hubs[0].seenAt)
    const own = this.#listeners().filter((each) => isPlainTcp(each) && hostOf(each) === host)
    await this.#port.askPeers(own, () => hubs.slice(0, 1))
  }

  /** A server dials only the host that asks: at a listener's port, which may be forwarded. */
  #testAt(outside: Multiaddr): Promise<void> | undefined {
    const isThere = (address: Multiaddr): boolean => hostOf(address) === hostOf(outside)
    const ports = this.#listeners()
      .filter((own) => isPlainTcp(own) && familyOf(own) === familyOf(outside))
      .filter((own) => scopeOf(own) !== 'loopback')
      .map(portOf)
    const candidates = this.#isDeclared()
      ? this.#port.declared.filter(isThere)
      : [...new Set(ports)].map((port) => withPort(outside, port))
    return this.#port.askPeers(candidates, () =>
      this.#context.contacts.observers(AUTONAT_PROTOCOL).filter(({ seenAt }) => isThere(seenAt)),
    )
  }

  /**
   * A stranger who knows only the node's peer id asks the servers closest to that id. This stays
   * connected to them, so that they know the node's present addresses.
   */
  #stayFindable(dht: KadInternals): void {
    const { components, contacts, signal } = this.#context
    const server = (): Contact | undefined => contacts.dialled(dht.protocol)[0]
    // The first lookups start from a thin routing table, and kad-dht makes the very first itself.
    const visits = new Backoff(FIRST_VISIT_MS, VISIT_INTERVAL_MS)
    async function visit(): Promise<number> {
      if (server() === undefined) visits.reset()
      await contacts.until(server, signal)
      const closest = await clientOf(dht).walk(components.peerId.toMultihash().bytes, signal)
      for (const { id, isSilent } of closest) if (!isSilent) await protect(components, id)
      return visits.next()
    }
    inBackground(this.#context, visit, visits.next())
  }

  async #listenIfHubMet(): Promise<void> {
    const { components, contacts, settings } = this.#context
    const opened = this.#openedForHub
    if (opened === 'all') return
    const hubs = contacts.dialled().filter((contact) => this.#isNamedHub(contact))
    if (hubs.every((hub) => distanceTo(hub) === 'loopback')) return
    this.#hasMetHub = true
    for (const address of (await settings.listenForHub?.()) ?? []) {
      if (!opened.has(address)) await components.transportManager.listen([multiaddr(address)])
      opened.add(address)
    }
    this.#openedForHub = 'all'
  }

  /** Meets servers at random, less and less often, since a small network may have no more relays. */
  #searchForRelays(): void {
    const { dht, settings } = this.#context
    if (this.#relays.isFull) this.#searches.reset()
    if (this.#relays.isFull || !dht || settings.hubs || Date.now() < this.#searchAtMs) return
    this.#searchAtMs = Date.now() + this.#searches.next()
    clientOf(dht)
      .walk(randomBytes(32), this.#context.signal)
      .catch(() => {})
  }

  #isNamedHub(contact: Contact): boolean {
    const { hubs = [] } = this.#context.settings
    return isHub(contact) && hubs.some((id) => id.equals(contact.connection.remotePeer))
  }

  #mayRelay(): boolean {
    const { dialOnly, hubs } = this.#context.settings
    return !dialOnly && (hubs === undefined || this.#hasMetHub)
  }

  /** The node's own dials can reach the limit too, but only for a moment. */
  #isFull(): boolean {
    const { connectionManager } = this.#context.components
    const all = connectionManager.getConnections()
    const inbound = all.filter(({ direction }) => direction === 'inbound')
    return all.length >= connectionManager.getMaxConnections() && 2 * inbound.length > all.length
  }

  #isDeclared(): boolean {
    return this.#context.components.addressManager.getAnnounceAddrs().length > 0
  }

  #listeners(): Multiaddr[] {
    const { addressManager, transportManager } = this.#context.components
    if (this.#context.settings.dialOnly) return []
    const all = this.#isDeclared() ? addressManager.getAnnounceAddrs() : transportManager.getAddrs()
    return all.filter((address) => isNetworkAddress(address) && !Circuit.matches(address))
  }
}

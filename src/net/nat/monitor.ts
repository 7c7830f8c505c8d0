import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import type { PeerId } from '@libp2p/interface'
import { isNetworkAddress } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { Circuit } from '@multiformats/multiaddr-matcher'
import { hostOf, type Scope, scopeOf, widest } from '../addresses.js'
import { Chore } from './chore.js'
import { type Contact, distanceTo } from './contacts.js'
import type { Context } from './context.js'
import { DeclaredAddress } from './declared-address.js'
import type { PunchCounts } from './hole-puncher.js'
import { LanPort } from './lan-port.js'
import { type Dht, meetClosest } from './neighbours.js'
import type { PortMapper } from './port-mapping.js'
import { PublicAddress } from './public-address.js'
import type { RelayTransport } from './relay-transport.js'
import { Relays } from './relays.js'
import { type ReachabilityStatus, verdictOn } from './status.js'

/** AutoNAT says yes in a few round trips, and no only after 15 seconds. Relays do not wait for that. */
const AUTONAT_HEAD_START_MS = 2_000
const PASS_INTERVAL_MS = 5_000
const FIRST_SEARCH_MS = 5_000
const LONGEST_SEARCH_MS = 10 * 60_000

export interface MonitorOptions {
  mapper: PortMapper
  transport: RelayTransport
  dht: Dht | undefined
  dialOnly: boolean
  /** Undefined if any peer may relay. */
  isNamedHub: ((contact: Contact) => boolean) | undefined
  listenForHub(): readonly string[] | Promise<readonly string[]>
  wasRelay(peer: PeerId): boolean
  punches(): PunchCounts
  onPass(): void
}

/**
 * Decides how the node is to be reached. Each pass looks at how things stand and does what is
 * missing, so a dead relay and a new outside address need no handling of their own.
 */
export class Monitor {
  readonly #context: Context
  readonly #options: MonitorOptions
  readonly #chore: Chore
  readonly #publicAddress: PublicAddress
  readonly #declared: DeclaredAddress
  readonly #lanPort: LanPort
  readonly #relays: Relays
  #hasMetHub = false
  /** The peers' scope when the last whole pass began. */
  #preparedFor: Scope | undefined
  #searchAtMs = 0
  #searchIntervalMs = FIRST_SEARCH_MS

  constructor(context: Context, options: MonitorOptions) {
    const { components, contacts, signal } = context
    this.#context = context
    this.#options = options
    this.#chore = new Chore(context, async () => {
      const scope = contacts.scope()
      try {
        await this.#pass()
      } finally {
        this.#preparedFor = scope
        options.onPass()
      }
      return PASS_INTERVAL_MS
    })
    const { wake } = this.#chore
    this.#publicAddress = new PublicAddress(context, wake)
    this.#declared = new DeclaredAddress(context, wake)
    this.#lanPort = new LanPort(context)
    this.#relays = new Relays(context, options.transport, {
      mayRelay: options.isNamedHub ?? (() => true),
      wasRelay: options.wasRelay,
      onChange: wake,
    })
    contacts.onChange(wake)
    components.events.addEventListener('transport:listening', wake, { signal })
    signal.addEventListener('abort', () => this.#relays.withdrawAll())
  }

  get relays(): string[] {
    return this.#relays.held
  }

  status(): ReachabilityStatus {
    const { components, contacts } = this.#context
    const { mapping } = this.#options.mapper
    const outsideHost = mapping && hostOf(mapping.outside)
    const peers = contacts.scope()
    const listeners = this.#listeners()
    const punches = { ...this.#options.punches() }
    const verdict = verdictOn({
      peers,
      listeners: widest(listeners.map(scopeOf)),
      declared: this.#isDeclared() ? this.#declared.proof : undefined,
      mayRelay: this.#mayRelay(),
      port: (peers === 'internet' ? this.#publicAddress : this.#lanPort).state,
      mapping: mapping && {
        stability: mapping.stability,
        isOwnHost: listeners.some((address) => hostOf(address) === outsideHost),
      },
      relays: this.relays.length,
      isPreparing: peers !== 'loopback' && peers !== this.#preparedFor,
      isFull: this.#isFull(),
      punches,
    })
    const addresses = components.addressManager.getAddresses().map(String)
    return { ...verdict, addresses, ...(mapping && { outsideHost }), relays: this.relays, punches }
  }

  async #pass(): Promise<void> {
    const { contacts, signal } = this.#context
    if (this.#options.dialOnly) return
    await this.#listenIfHubMet()
    if (this.#isDeclared() && contacts.scope() !== undefined) await this.#declared.check()
    if (contacts.scope() === 'lan') await this.#lanPort.check(this.#listeners())
    if (!this.#mayRelay() && !this.#listensBeyondLoopback()) return
    const mapping = await this.#options.mapper.current()
    if (mapping === undefined) return
    const declared = this.#isDeclared() ? this.#declared.resolved : undefined
    const firstInquiry = this.#publicAddress.check(mapping.outside, declared)
    if (firstInquiry !== undefined) {
      this.#options.onPass()
      await Promise.race([firstInquiry, sleep(AUTONAT_HEAD_START_MS, undefined, { signal })])
    }
    if (this.#publicAddress.state === 'open' || this.#isDeclared()) {
      return this.#relays.withdrawAll()
    }
    await this.#relays.fill()
    // Peers that were met meanwhile can give a second opinion before the verdict is out.
    await this.#options.mapper.current()
    this.#searchForRelays()
  }

  async #listenIfHubMet(): Promise<void> {
    const { components, contacts } = this.#context
    const { isNamedHub, listenForHub } = this.#options
    if (this.#hasMetHub || isNamedHub === undefined) return
    const hubs = contacts.dialled().filter(isNamedHub)
    if (hubs.every((hub) => distanceTo(hub) === 'loopback')) return
    this.#hasMetHub = true
    const addresses = await listenForHub()
    await components.transportManager.listen(addresses.map((address) => multiaddr(address)))
  }

  /** Meets servers at random, less and less often, since a small network may have no more relays. */
  #searchForRelays(): void {
    const { dht, isNamedHub } = this.#options
    if (this.#relays.isFull) this.#searchIntervalMs = FIRST_SEARCH_MS
    if (this.#relays.isFull || !dht || isNamedHub || Date.now() < this.#searchAtMs) return
    this.#searchAtMs = Date.now() + this.#searchIntervalMs
    this.#searchIntervalMs = Math.min(2 * this.#searchIntervalMs, LONGEST_SEARCH_MS)
    meetClosest(this.#context, dht, randomBytes(32)).catch(() => {})
  }

  #mayRelay(): boolean {
    const { dialOnly, isNamedHub } = this.#options
    return !dialOnly && (isNamedHub === undefined || this.#hasMetHub)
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

  #listensBeyondLoopback(): boolean {
    return this.#listeners().some((address) => scopeOf(address) !== 'loopback')
  }

  #listeners(): Multiaddr[] {
    const { addressManager, transportManager } = this.#context.components
    if (this.#options.dialOnly) return []
    const all = this.#isDeclared() ? addressManager.getAnnounceAddrs() : transportManager.getAddrs()
    return all.filter((address) => isNetworkAddress(address) && !Circuit.matches(address))
  }
}

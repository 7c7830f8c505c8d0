import { circuitRelayTransport, RELAY_V2_HOP_CODEC } from '@libp2p/circuit-relay-v2'
import type { Connection, PeerId } from '@libp2p/interface'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { TCP } from '@multiformats/multiaddr-matcher'
import { withDeadline } from '@softstate/core/internal'
import { familyOf, scopeOf, withPeerId } from '../addresses.js'
import {
  keepQueuedRenewals,
  type NodeComponents,
  type RelayTransport,
  type Reserved,
  sibling,
  withOverrides,
} from '../internals.js'
import type { Contact } from './contacts.js'
import { type Context, UNTIL_WITHDRAWN } from './context.js'

const RELAYS_WANTED = 2
const RESERVE_TIMEOUT_MS = 6_000
const ASK_AGAIN_MS = 30_000

interface RelaysOptions {
  mayRelay(contact: Contact): boolean
  /** Tried first, since other relays mean other addresses, and every record sent again. */
  wasRelay(peer: PeerId): boolean
  onChange(): void
}

/** Keeps two reservations, and announces an address through each. */
export class Relays {
  readonly #context: Context
  readonly #store: RelayTransport['reservationStore']
  readonly #options: RelaysOptions
  readonly #held = new Map<string, Multiaddr[]>()
  readonly #refusedAtMs = new WeakMap<Connection, number>()

  constructor(context: Context, transport: RelayTransport, options: RelaysOptions) {
    this.#context = context
    this.#store = transport.reservationStore
    this.#options = options
    keepQueuedRenewals(transport, context.signal)
    const onRemoved = ({ detail }: CustomEvent<Reserved>): void => {
      this.#withdraw(`${detail.relay}`)
      options.onChange()
    }
    this.#store.addEventListener('relay:removed', onRemoved, { signal: context.signal })
  }

  /** Their peer ids. */
  get held(): string[] {
    return [...this.#held.keys()]
  }

  get isFull(): boolean {
    return this.#held.size >= RELAYS_WANTED
  }

  /** Asks connected relays in turn, until there are enough or none is left to ask. */
  async fill(): Promise<void> {
    // Any service of the node can remove an address.
    for (const addresses of this.#held.values()) this.#announce(addresses)
    while (!this.isFull && !this.#context.signal.aborted) {
      const [candidate] = this.#candidates()
      if (candidate === undefined) return
      const { connection } = candidate
      await this.#reserve(connection).catch((error) => {
        this.#refusedAtMs.set(connection, Date.now())
        this.#context.log('no reservation at %p - %e', connection.remotePeer, error)
      })
    }
  }

  /** The reservations stay, as the transport cannot give up one alone, but nobody is sent there. */
  withdrawAll(): void {
    for (const relay of this.held) this.#withdraw(relay)
  }

  #candidates(): Contact[] {
    const { mayRelay, wasRelay } = this.#options
    const rank = ({ connection }: Contact): number =>
      this.#refusedAtMs.get(connection) ?? (wasRelay(connection.remotePeer) ? 0 : 1)
    const { contacts, isMember } = this.#context
    // An open relay serves only for a punch, which needs it to be on the internet.
    return contacts[isMember ? 'dialled' : 'observers'](RELAY_V2_HOP_CODEC)
      .filter((contact) => mayRelay(contact) && !this.#held.has(`${contact.connection.remotePeer}`))
      .filter((contact) => Date.now() - rank(contact) >= ASK_AGAIN_MS)
      .sort((a, b) => rank(a) - rank(b))
  }

  async #reserve(connection: Connection): Promise<void> {
    const { signal } = this.#context
    const relay = connection.remotePeer
    const ask = (): Promise<Reserved> => this.#store.addRelay(relay, 'configured')
    const deadline = { signal, timeoutMs: RESERVE_TIMEOUT_MS, what: 'The reservation' }
    // A transport that looks for relays itself may be turning this one down at the same moment.
    const { details } = await withDeadline(deadline, () =>
      ask().catch((error) =>
        error.name === 'HadEnoughRelaysError' ? ask() : Promise.reject(error),
      ),
    )
    if (!this.#store.hasReservation(relay)) throw new Error('The relay has gone again')
    const offered = details.reservation.addrs.map((bytes) => multiaddr(bytes))
    const onInternet = oneOfEachFamily([connection.remoteAddr, ...offered])
    const addresses = (onInternet.length > 0 ? onInternet : [connection.remoteAddr]).map(
      (address) => withPeerId(address, relay).encapsulate('/p2p-circuit'),
    )
    this.#held.set(`${relay}`, addresses)
    this.#announce(addresses)
  }

  #announce(addresses: Multiaddr[]): void {
    const { addressManager } = this.#context.components
    for (const address of addresses) {
      // Readers report this address too, and the first report would reset it to unconfirmed.
      addressManager.addObservedAddr(address)
      addressManager.confirmObservedAddr(address, { type: 'observed', ...UNTIL_WITHDRAWN })
    }
  }

  #withdraw(relay: string): void {
    for (const address of this.#held.get(relay) ?? []) {
      this.#context.components.addressManager.removeObservedAddr(address)
    }
    this.#held.delete(relay)
  }
}

/** Every record carries these, and a reader needs TCP for the punch anyway. */
function oneOfEachFamily(addresses: Multiaddr[]): Multiaddr[] {
  const usable = addresses.filter((each) => TCP.exactMatch(each) && scopeOf(each) === 'internet')
  return usable.filter(
    (address) => usable.find((first) => familyOf(first) === familyOf(address)) === address,
  )
}

/** The node's relay transport, which is added if it has none. An added one is ours to start. */
export function relayTransportOf(components: NodeComponents): {
  transport: RelayTransport
  isAdded: boolean
} {
  const found = sibling<RelayTransport>(components, '@libp2p/circuit-relay-v2-transport')
  const transport = found ?? obedientTransport(components)
  if (typeof transport.reservationStore?.addRelay !== 'function') {
    throw new TypeError("The node's relay transport must come from @libp2p/circuit-relay-v2 4")
  }
  if (found === undefined) components.transportManager.add(transport)
  return { transport, isAdded: found === undefined }
}

/** One that looks for no relay, and takes connections only from those that it was told to use. */
function obedientTransport(components: NodeComponents): RelayTransport {
  const seenAlready = { has: () => true, add() {}, remove() {} }
  const transport = circuitRelayTransport({ discoveryFilter: seenAlready })(
    withOverrides(components, {
      transportManager: { listen: async () => {} },
      connectionGater: {
        denyInboundRelayedConnection: async (relay, peer) =>
          !transport.reservationStore.hasReservation(relay) ||
          (await components.connectionGater.denyInboundRelayedConnection?.(relay, peer)) === true,
      },
    }),
  ) as RelayTransport
  return transport
}

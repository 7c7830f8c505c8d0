import { setTimeout as sleep } from 'node:timers/promises'
import type { Connection } from '@libp2p/interface'
import { isPrivate } from '@libp2p/utils'
import type { Multiaddr } from '@multiformats/multiaddr'
import { familyOf, hostOf, isPlainTcp, portOf, scopeOf, withPort } from './addresses.js'
import { AUTONAT_PROTOCOL, askToDialBack, type DialBackAnswer } from './autonat-client.js'
import type { Observer } from './contacts.js'
import type { Context } from './context.js'

const SERVERS_AT_ONCE = 3
const HANDSHAKE_LAG_MS = 500
const FIRST_RECHECK_MS = 15_000
const LONGEST_RECHECK_MS = 10 * 60_000

export type PortState = 'checking' | 'open' | 'closed' | 'unanswered'

/** Finds out whether strangers can dial a listener at the outside host, and announces it if so. */
export class PublicAddress {
  readonly #context: Context
  readonly #onChange: () => void
  /** The addresses in question. Each change begins the inquiry afresh. */
  #candidates: Multiaddr[] = []
  #state: PortState = 'checking'
  #announced: Multiaddr | undefined
  #inquiry: Promise<void> | undefined
  #dueAtMs = 0
  #recheckMs = FIRST_RECHECK_MS
  /** How many connections have come in from the internet. */
  #arrivals = 0
  readonly #askedAtMs = new WeakMap<object, number>()

  constructor(context: Context, onChange: () => void) {
    this.#context = context
    this.#onChange = onChange
    const { components, signal } = context
    const onOpen = ({ detail }: CustomEvent<Connection>): void => {
      const { direct, direction, remoteAddr } = detail
      if (direct && direction === 'inbound' && !isPrivate(remoteAddr)) this.#arrivals++
    }
    components.events.addEventListener('connection:open', onOpen, { signal })
  }

  get state(): PortState {
    return this.#state
  }

  /** Asks AutoNAT if that is due. Gives the inquiry when it is the first about these addresses. */
  check(outside: Multiaddr): Promise<void> | undefined {
    const candidates = this.#candidatesAt(outside)
    if (`${candidates}` !== `${this.#candidates}`) {
      this.#candidates = candidates
      this.#state = 'checking'
      this.#inquiry = undefined
      this.#dueAtMs = 0
      this.#recheckMs = FIRST_RECHECK_MS
      this.#announce(undefined)
    }
    if (candidates.length === 0) this.#state = 'unanswered'
    if (candidates.length === 0 || this.#inquiry || Date.now() < this.#dueAtMs) return undefined
    const servers = this.#servers(outside)
    if (servers.length === 0) return void this.#conclude('unanswered')
    const inquiry = this.#ask(servers).then((answer) => {
      if (this.#inquiry !== inquiry) return
      this.#inquiry = undefined
      this.#conclude(answer)
      this.#dueAtMs = Date.now() + (this.#state === 'open' ? LONGEST_RECHECK_MS : this.#recheckMs)
      this.#recheckMs = Math.min(2 * this.#recheckMs, LONGEST_RECHECK_MS)
      this.#onChange()
    })
    this.#inquiry = inquiry
    return this.#state === 'checking' ? inquiry : undefined
  }

  /** A public host's own addresses, or those that a forwarded port would have. */
  #candidatesAt(outside: Multiaddr): Multiaddr[] {
    const { addressManager, transportManager } = this.#context.components
    const declared = addressManager.getAnnounceAddrs().filter(isPlainTcp)
    if (addressManager.getAnnounceAddrs().length > 0) {
      // A server dials only the host that asks.
      return declared.filter((address) => hostOf(address) === hostOf(outside))
    }
    const ports = transportManager
      .getAddrs()
      .filter((address) => isPlainTcp(address) && familyOf(address) === familyOf(outside))
      .filter((address) => scopeOf(address) !== 'loopback')
      .map(portOf)
    return [...new Set(ports)].map((port) => withPort(outside, port))
  }

  /** Those that were asked longest ago, so that one broken server does not decide for ever. */
  #servers(outside: Multiaddr): Observer[] {
    const askedAt = ({ connection }: Observer): number => this.#askedAtMs.get(connection) ?? 0
    return this.#context.contacts
      .observers(AUTONAT_PROTOCOL)
      .filter(({ seenAt }) => hostOf(seenAt) === hostOf(outside))
      .sort((a, b) => askedAt(a) - askedAt(b))
      .slice(0, SERVERS_AT_ONCE)
  }

  async #ask(servers: Observer[]): Promise<DialBackAnswer> {
    const { components, signal } = this.#context
    const answers = servers.map(({ connection }) => {
      this.#askedAtMs.set(connection, Date.now())
      return askToDialBack(connection, components.peerId, this.#candidates, signal)
    })
    const arrivalsBefore = this.#arrivals
    // A server's word alone would let one liar cut the node off from its relays.
    const proofs = answers.map(async (pending) => {
      const answer = await pending
      if (typeof answer === 'string') throw answer
      // The reply can overtake the end of the handshake that it reports.
      if (this.#arrivals === arrivalsBefore) await sleep(HANDSHAKE_LAG_MS, undefined, { signal })
      if (this.#arrivals === arrivalsBefore) throw 'unanswered'
      return answer
    })
    return Promise.any(proofs).catch(({ errors }) =>
      errors.includes('closed') ? 'closed' : 'unanswered',
    )
  }

  #conclude(answer: DialBackAnswer): void {
    if (typeof answer !== 'string') {
      this.#state = 'open'
      this.#announce(answer)
    } else if (answer === 'closed') {
      this.#state = 'closed'
      this.#announce(undefined)
    } else if (this.#state === 'checking') {
      this.#state = 'unanswered'
      // With nobody to ask, an address that is this machine's own is still the best guess.
      this.#announce(this.#candidates.find((address) => this.#isOwn(address)))
    }
  }

  #announce(address: Multiaddr | undefined): void {
    const { addressManager } = this.#context.components
    if (this.#announced !== undefined && `${this.#announced}` !== `${address}`) {
      addressManager.removeObservedAddr(this.#announced)
    }
    this.#announced = address
    if (address === undefined) return
    addressManager.confirmObservedAddr(address, {
      type: this.#isOwn(address) ? 'transport' : 'observed',
    })
  }

  #isOwn(address: Multiaddr): boolean {
    return this.#context.components.transportManager.getAddrs().some((own) => own.equals(address))
  }
}

import type { Connection } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { familyOf, hostOf, isPlainTcp, portOf, scopeOf, withPort } from '../addresses.js'
import { onArrival } from './arrivals.js'
import { AUTONAT_PROTOCOL, askToDialBack, type DialBackAnswer } from './autonat-client.js'
import type { Context } from './context.js'

const SERVERS_ASKED = 3
const FIRST_RECHECK_MS = 15_000
const LONGEST_RECHECK_MS = 10 * 60_000

export type PortState = 'checking' | 'open' | 'closed' | 'unanswered'

/** One round of questions. It ends at the first yes, or when all have answered. */
interface Inquiry {
  host: string
  asked: Set<string>
  waiting: number
  verdict: DialBackAnswer
  end(): void
}

/** Finds out whether strangers can dial a listener at the outside host, and announces it if so. */
export class PublicAddress {
  readonly #context: Context
  readonly #onChange: () => void
  /** The addresses in question. Each change begins the inquiry afresh. */
  #candidates: Multiaddr[] = []
  #state: PortState = 'checking'
  #announced: Multiaddr | undefined
  #inquiry: Inquiry | undefined
  #dueAtMs = 0
  #recheckMs = FIRST_RECHECK_MS
  /** How many connections have come in at the node's listeners. */
  #arrivals = 0
  readonly #askedAtMs = new WeakMap<Connection, number>()

  constructor(context: Context, onChange: () => void) {
    this.#context = context
    this.#onChange = onChange
    context.contacts.onChange(() => this.#askMore())
    onArrival(context, () => this.#arrivals++)
  }

  get state(): PortState {
    return this.#state
  }

  /**
   * Asks AutoNAT if that is due. If it is the first time, gives a promise of the answer's coming.
   *
   * @param declared What the node was told to announce, if anything, with its names resolved.
   */
  check(outside: Multiaddr, declared: Multiaddr[] | undefined): Promise<void> | undefined {
    // A server dials only the host that asks.
    const candidates =
      declared?.filter((address) => hostOf(address) === hostOf(outside)) ??
      this.#candidatesAt(outside)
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
    const host = hostOf(outside)
    if (this.#servers(host).length === 0) return void this.#conclude('unanswered')
    const ended = new Promise<void>((end) => {
      this.#inquiry = { host, asked: new Set(), waiting: 0, verdict: 'unanswered', end }
    })
    this.#askMore()
    return this.#state === 'checking' ? ended : undefined
  }

  /** A public host's own addresses, or those that a forwarded port would have. */
  #candidatesAt(outside: Multiaddr): Multiaddr[] {
    const ports = this.#context.components.transportManager
      .getAddrs()
      .filter((address) => isPlainTcp(address) && familyOf(address) === familyOf(outside))
      .filter((address) => scopeOf(address) !== 'loopback')
      .map(portOf)
    return [...new Set(ports)].map((port) => withPort(outside, port))
  }

  /** Those first that were asked longest ago, so that one broken server does not decide for ever. */
  #servers(host: string): Connection[] {
    const askedAt = (server: Connection): number => this.#askedAtMs.get(server) ?? 0
    return this.#context.contacts
      .observers(AUTONAT_PROTOCOL)
      .filter(({ seenAt }) => hostOf(seenAt) === host)
      .map(({ connection }) => connection)
      .sort((a, b) => askedAt(a) - askedAt(b))
  }

  /** An inquiry may begin with the one bootstrap peer. Servers that are met meanwhile join it. */
  #askMore(): void {
    const inquiry = this.#inquiry
    if (inquiry === undefined || inquiry.asked.size === SERVERS_ASKED) return
    const unasked = this.#servers(inquiry.host).filter(
      ({ remotePeer }) => !inquiry.asked.has(`${remotePeer}`),
    )
    for (const server of unasked.slice(0, SERVERS_ASKED - inquiry.asked.size)) {
      void this.#ask(server, inquiry)
    }
  }

  async #ask(server: Connection, inquiry: Inquiry): Promise<void> {
    const { components, signal } = this.#context
    const arrivalsBefore = this.#arrivals
    inquiry.asked.add(`${server.remotePeer}`)
    inquiry.waiting++
    this.#askedAtMs.set(server, Date.now())
    const answer = await askToDialBack(server, components.peerId, this.#candidates, signal)
    inquiry.waiting--
    if (inquiry !== this.#inquiry || signal.aborted) return
    // A server's word alone would let one liar cut the node off from its relays.
    const isProven = typeof answer !== 'string' && this.#arrivals > arrivalsBefore
    if (isProven || answer === 'closed') inquiry.verdict = answer
    if (!isProven && inquiry.waiting > 0) return
    this.#inquiry = undefined
    this.#conclude(inquiry.verdict)
    this.#dueAtMs = Date.now() + (isProven ? LONGEST_RECHECK_MS : this.#recheckMs)
    this.#recheckMs = isProven
      ? FIRST_RECHECK_MS
      : Math.min(2 * this.#recheckMs, LONGEST_RECHECK_MS)
    inquiry.end()
    this.#onChange()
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

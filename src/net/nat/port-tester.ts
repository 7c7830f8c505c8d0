import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { lookup } from 'node:dns/promises'
import { connect, type Socket } from 'node:net'
import type { Connection, IdentifyResult } from '@libp2p/interface'
import { isNetworkAddress } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { TCP } from '@multiformats/multiaddr-matcher'
import { withDeadline } from '@softstate/core/internal'
import { Backoff, Pause } from '../../runtime/loop.js'
import { familyOf, hostOf, isPlainTcp, portOf, scopeOf } from '../addresses.js'
import { askToDialBack, type DialBackAnswer } from './autonat.js'
import type { Contact } from './contacts.js'
import { type Context, UNTIL_WITHDRAWN } from './context.js'

const SERVERS_ASKED = 3
const RETRY_MS = 15_000
const RECHECK_MS = 10 * 60_000
const OWN_DIAL_TIMEOUT_MS = 3_000
const FAMILIES: Record<string, 4 | 6> = { dns4: 4, dns6: 6 }
/** libp2p's events will not do: a tester may hang up before this side has finished the handshake. */
const ACCEPTED_SOCKETS = 'net.server.socket'

/** What peers found when they were asked to dial the node. */
export type PortState = 'checking' | 'open' | 'closed' | 'unanswered'
/** What shows that an announced address leads here: a peer came in, or the node's own dial did. */
export type Proof = 'checking' | 'visitor' | 'own-dial' | 'none'

/** What a test is about, and when it is to be repeated. A new subject gets a new one. */
interface Test {
  subject: string
  dueAtMs: number
  /** While peers are being asked. It may begin with one bootstrap peer, and those met meanwhile join. */
  askMore?(): void
}

/**
 * Finds out whether a dial from outside reaches the node's listeners, and announces a public
 * address where one does. It believes only a connection that came in.
 */
export class PortTester {
  state: PortState = 'checking'
  /** The addresses that the node was told to announce, with IP addresses in place of names. */
  declared: Multiaddr[] = []
  readonly #context: Context
  readonly #onChange: () => void
  #byPeers: Test = { subject: '', dueAtMs: 0 }
  #byOwnDial: Test = { subject: '', dueAtMs: 0 }
  #ownDial: Exclude<Proof, 'visitor'> = 'checking'
  /** A peer has come in by a declared address. */
  #isVisited = false
  #announced: Multiaddr | undefined
  /** How many connections have come in at the node's listeners. */
  #arrivals = 0
  readonly #nextArrival = new Pause()
  /** Strangers on the internet are asked less and less often. */
  readonly #retry = new Backoff(RETRY_MS, RECHECK_MS)
  readonly #askedAtMs = new WeakMap<Connection, number>()

  constructor(context: Context, onChange: () => void) {
    const { components, signal } = context
    this.#context = context
    this.#onChange = onChange
    context.contacts.onChange(() => this.#byPeers.askMore?.())
    const onAccepted = (message: unknown): void => {
      const { localPort } = (message as { socket: Socket }).socket
      if (!this.#listeners().some((own) => isPlainTcp(own) && portOf(own) === localPort)) return
      this.#arrivals++
      this.#nextArrival.wake()
    }
    subscribe(ACCEPTED_SOCKETS, onAccepted)
    signal.addEventListener('abort', () => unsubscribe(ACCEPTED_SOCKETS, onAccepted))
    // A socket does not show which address was dialled, but the peer tells that as the one it observed.
    const onIdentify = ({ detail }: CustomEvent<IdentifyResult>): void => {
      const { connection, observedAddr: dialled } = detail
      if (this.#isVisited || connection.direction !== 'inbound' || !connection.direct) return
      if (!dialled || !isNetworkAddress(dialled)) return
      const declared = [...this.declared, ...components.addressManager.getAnnounceAddrs()]
      this.#isVisited = declared
        .filter(isNetworkAddress)
        .some((each) => hostOf(each) === hostOf(dialled) && portOf(each) === portOf(dialled))
      if (this.#isVisited) onChange()
    }
    components.events.addEventListener('peer:identify', onIdentify, { signal })
  }

  /** Until a test is next repeated. */
  get dueInMs(): number {
    const waits = [this.#byPeers, this.#byOwnDial].map(({ dueAtMs }) => dueAtMs - performance.now())
    return Math.ceil(Math.min(...waits.filter((waitMs) => waitMs > 0))) + 1
  }

  get proof(): Proof {
    const isVisited = this.#isVisited && this.#ownDial === 'none'
    return isVisited || this.state === 'open' ? 'visitor' : this.#ownDial
  }

  /**
   * Asks up to three of `servers` to dial one of `candidates` (AutoNAT). If that was due, it gives
   * a promise that resolves at the first yes, or when all have answered.
   */
  askPeers(candidates: Multiaddr[], servers: () => Contact[]): Promise<void> | undefined {
    if (`${candidates}` !== this.#byPeers.subject) {
      this.#byPeers = { subject: `${candidates}`, dueAtMs: 0 }
      this.state = 'checking'
      this.#retry.reset()
      this.#announce(undefined)
    }
    const test = this.#byPeers
    if (performance.now() < test.dueAtMs) return undefined
    if (candidates.length === 0 || servers().length === 0)
      return void this.#conclude('unanswered', candidates)
    test.dueAtMs = Infinity
    return this.#inquire(candidates, servers).then((answer) => {
      test.askMore = undefined
      if (test !== this.#byPeers || this.#context.signal.aborted) return
      this.#conclude(answer, candidates)
      const retryMs = scopeOf(candidates[0]) === 'internet' ? this.#retry.next() : RETRY_MS
      test.dueAtMs = performance.now() + (typeof answer === 'string' ? retryMs : RECHECK_MS)
      if (typeof answer !== 'string') this.#retry.reset()
      this.#onChange()
    })
  }

  /**
   * Dials the addresses that the node was told to announce, if that is due. They may be mistyped or
   * lead nowhere, and AutoNAT takes no name, no private address, and no host but the asker's.
   */
  async dialDeclared(): Promise<void> {
    const { addressManager } = this.#context.components
    const declared = addressManager.getAnnounceAddrs().filter(isNetworkAddress)
    const subject = `${declared} ${this.#listeners()}`
    if (subject === this.#byOwnDial.subject && performance.now() < this.#byOwnDial.dueAtMs) return
    this.declared = (await Promise.all(declared.map((each) => this.#resolve(each)))).flat()
    const hasArrived = this.declared.length > 0 && (await this.#dial(this.declared))
    // Many routers loop no packet back, so a failure counts against a visitor only after a success.
    if (this.#ownDial === 'own-dial' && !hasArrived) this.#isVisited = false
    this.#ownDial = hasArrived ? 'own-dial' : 'none'
    this.#byOwnDial = { subject, dueAtMs: performance.now() + (hasArrived ? RECHECK_MS : RETRY_MS) }
  }

  /** Those go first that were asked longest ago, so that one broken server does not decide for ever. */
  #inquire(candidates: Multiaddr[], servers: () => Contact[]): Promise<DialBackAnswer> {
    const { components, signal } = this.#context
    const askedAt = ({ connection }: Contact): number => this.#askedAtMs.get(connection) ?? 0
    const asked = new Set<string>()
    const answers: DialBackAnswer[] = []
    return new Promise((resolve) => {
      const ask = async ({ connection }: Contact): Promise<void> => {
        const arrivalsBefore = this.#arrivals
        asked.add(`${connection.remotePeer}`)
        this.#askedAtMs.set(connection, performance.now())
        const answer = await askToDialBack(connection, components.peerId, candidates, signal)
        // A server's word alone would let one liar cut the node off from its relays.
        if (typeof answer !== 'string' && this.#arrivals > arrivalsBefore) resolve(answer)
        if (answers.push(answer) === asked.size)
          resolve(answers.includes('closed') ? 'closed' : 'unanswered')
      }
      this.#byPeers.askMore = () => {
        const unasked = servers().filter(({ connection }) => !asked.has(`${connection.remotePeer}`))
        unasked
          .sort((a, b) => askedAt(a) - askedAt(b))
          .slice(0, SERVERS_ASKED - asked.size)
          .forEach(ask)
      }
      this.#byPeers.askMore()
    })
  }

  #conclude(answer: DialBackAnswer, candidates: Multiaddr[]): void {
    if (answer === 'unanswered' && this.state !== 'checking') return
    this.state = typeof answer === 'string' ? answer : 'open'
    // With nobody to ask, an address that is this machine's own is still the best guess.
    if (answer === 'unanswered') this.#announce(candidates.find((each) => this.#isOwn(each)))
    else this.#announce(answer === 'closed' ? undefined : answer)
  }

  /** libp2p announces private addresses by itself. */
  #announce(address: Multiaddr | undefined): void {
    const { addressManager } = this.#context.components
    if (this.#announced !== undefined && `${this.#announced}` !== `${address}`) {
      addressManager.removeObservedAddr(this.#announced)
    }
    this.#announced = address && scopeOf(address) === 'internet' ? address : undefined
    if (this.#announced === undefined) return
    const type = this.#isOwn(this.#announced) ? 'transport' : 'observed'
    addressManager.confirmObservedAddr(this.#announced, { type, ...UNTIL_WITHDRAWN })
  }

  /** The gater comes first, since even the lookup of a name leaves the machine. */
  async #resolve(address: Multiaddr): Promise<Multiaddr[]> {
    const { components, signal } = this.#context
    if (!TCP.exactMatch(address)) return []
    if (await components.connectionGater.denyDialMultiaddr?.(address)) return []
    if (isPlainTcp(address)) return [address]
    const deadline = { signal, timeoutMs: OWN_DIAL_TIMEOUT_MS, what: 'The lookup' }
    const options = { all: true, family: FAMILIES[familyOf(address)] ?? 0 } as const
    const found = await withDeadline(deadline, () => lookup(hostOf(address), options)).catch(
      () => [],
    )
    const resolving = found.map((ip) =>
      this.#resolve(multiaddr(`/ip${ip.family}/${ip.address}/tcp/${portOf(address)}`)),
    )
    return (await Promise.all(resolving)).flat()
  }

  /** Plain sockets, since libp2p will not dial its own peer id. An answer alone may be another's. */
  async #dial(addresses: Multiaddr[]): Promise<boolean> {
    const arrivalsBefore = this.#arrivals
    const sockets = addresses.map((each) => connect({ host: hostOf(each), port: portOf(each) }))
    let open = sockets.length
    for (const socket of sockets) {
      socket.on('error', () => {}).on('close', () => --open === 0 && this.#nextArrival.wake())
    }
    await this.#nextArrival.wait(OWN_DIAL_TIMEOUT_MS, this.#context)
    for (const socket of sockets) socket.removeAllListeners('close').destroy()
    return this.#arrivals > arrivalsBefore
  }

  #listeners(): Multiaddr[] {
    return this.#context.components.transportManager.getAddrs()
  }

  #isOwn(address: Multiaddr): boolean {
    return this.#listeners().some((own) => own.equals(address))
  }
}

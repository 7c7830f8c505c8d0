import type { IdentifyResult, Libp2p } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { Circuit } from '@multiformats/multiaddr-matcher'
import { describeError } from '../../runtime/errors.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Pause } from '../../runtime/loop.js'
import { ADVICE_ON_REFUSAL } from '../../runtime/secret.js'
import { peerIdOf, peerIdsIn } from '../addresses.js'
import { type Group, NotAMemberError } from '../group.js'
import type { Reachability } from '../nat/reachability.js'
import { isDecided } from '../nat/status.js'
import { keepDialling } from '../redial.js'
import type { NetworkChoice } from './network.js'

const VERDICT_WAIT_MS = 10_000

export type ReachingNode = Libp2p<{ reachability: Reachability; group: Group }>

export type PeerEvent =
  /**
   * Once for each outage, and again if it becomes a refusal or ceases to be one: the peer answers,
   * and is not in this node's group. It is dialled again and again.
   */
  | { type: 'peer-unreachable'; address: string; reason: string; isRefusal?: true }
  /** No direct connection came about, so a hub carries the data. */
  | { type: 'peer-relayed'; peerId: string }
  /** After an outage. */
  | { type: 'peer-reached'; address: string }
  /** It answers, and does not speak the protocol that it was named for. */
  | { type: 'peer-unsuitable'; peerId: string; reason: string }

export type PeerProblem = Exclude<PeerEvent, { type: 'peer-reached' | 'peer-relayed' }>

export interface MembershipStatus {
  /** A server of the DHT has been met in this run. */
  joined: boolean
  /** What is wrong now with the peers that were named. */
  peerProblems: PeerProblem[]
}

type Run = Pick<Lifetime<PeerEvent>, 'signal' | 'emit'>

interface MembershipOptions {
  onJoin?(): void
  /** An address that the user named besides the network's. Others dial it, and its refusals count. */
  origin?: Multiaddr
  /** The origin refuses the node, or a peer of the network does and no other is of use. */
  onShutOut?(error: Error): void
}

function isRefusal(problem: PeerProblem | undefined): boolean {
  return problem?.type === 'peer-unreachable' && problem.isRefusal === true
}

/** A node's place in a DHT: it dials the network's peers, and knows what keeps it out. */
export class Membership {
  /** The ids of the connected peers that serve the DHT. */
  readonly servers = new Set<string>()
  readonly #node: ReachingNode
  readonly #network: NetworkChoice
  readonly #life: Run
  readonly #options: MembershipOptions
  /** By address, or by peer id for a peer that is unsuitable. */
  readonly #problems = new Map<string, PeerProblem>()
  /** The network's peers that have yet to say which protocols they speak. */
  readonly #unidentified: Set<string>
  readonly #verdictWait = new Pause()
  #hasJoined = false

  constructor(
    node: ReachingNode,
    network: NetworkChoice,
    life: Run,
    options: MembershipOptions = {},
  ) {
    this.#node = node
    this.#network = network
    this.#life = life
    this.#options = options
    this.#unidentified = new Set(network.peers.map(peerIdOf))
    node.addEventListener('peer:identify', ({ detail }) => this.#identified(detail))
    node.addEventListener('peer:disconnect', ({ detail }) => this.servers.delete(`${detail}`))
    node.services.reachability.addEventListener('change', this.#verdictWait.wake)
    node.services.reachability.addEventListener('relayed', ({ detail }) =>
      life.emit({ type: 'peer-relayed', peerId: `${detail}` }),
    )
    if (options.origin) this.#watchRefusalsBy(options.origin)
  }

  /** Keeps the node connected to the network's peers until the abort. */
  join(): void {
    this.#options.onJoin?.()
    for (const address of this.#network.peers) this.stayConnected(address)
  }

  /** The same for one more address, which ends in a peer id and may lead through a relay. */
  stayConnected(target: Multiaddr): void {
    const { signal } = this.#life
    const onFailure = (error: unknown): void => this.#failed(target, error)
    keepDialling({ signal, onFailure }, async () => {
      const connection = await (Circuit.matches(target)
        ? this.#node.services.reachability.connect(target, { signal })
        : this.#node.dial(target))
      this.#reached(target)
      return connection
    })
  }

  /**
   * Waits, ten seconds at most, until the node knows how it is reached, and so which addresses are
   * worth printing. A node that is offline does not wait.
   */
  async untilDecided(): Promise<void> {
    const { signal } = this.#life
    const endMs = performance.now() + VERDICT_WAIT_MS
    const isOffline = (): boolean =>
      this.#node.getPeers().length === 0 && this.#problems.size >= this.#network.peers.length
    while (!isDecided(this.#node.services.reachability.status()) && !isOffline()) {
      if (performance.now() >= endMs) return
      await this.#verdictWait.wait(endMs - performance.now(), { signal })
      signal.throwIfAborted()
    }
  }

  status(): MembershipStatus {
    return { joined: this.#hasJoined, peerProblems: [...this.#problems.values()] }
  }

  #watchRefusalsBy(origin: Multiaddr): void {
    this.#node.services.group.addEventListener('refused', ({ detail: { address, error } }) => {
      const dialled = peerIdsIn(address).at(-1) as string
      if (peerIdsIn(origin).includes(dialled)) this.#failed(origin, error)
    })
    this.#node.addEventListener('peer:connect', ({ detail }) => {
      if (`${detail}` === peerIdOf(origin)) this.#reached(origin)
    })
  }

  #reached(target: Multiaddr): void {
    const address = `${target}`
    if (this.#problems.delete(address)) this.#life.emit({ type: 'peer-reached', address })
  }

  /** The status has the latest reason, since the fault may change while an outage lasts. */
  #failed(target: Multiaddr, error: unknown): void {
    const address = `${target}`
    // A name may stand for several addresses, which fail together.
    const causes = error instanceof AggregateError ? error.errors : [error]
    const refusal = causes.find((cause) => cause instanceof NotAMemberError)
    const problem: PeerProblem = {
      type: 'peer-unreachable',
      address,
      reason: describeError(refusal ?? error),
      ...(refusal && { isRefusal: true }),
    }
    const earlier = this.#problems.get(address)
    this.#problems.set(address, problem)
    if (earlier && isRefusal(earlier) === isRefusal(problem)) return
    const shutOutBy = this.#options.onShutOut && this.#shutOutBy()
    if (shutOutBy?.type !== 'peer-unreachable') this.#report(address, problem)
    else {
      const message = `Cannot join ${shutOutBy.address}: ${shutOutBy.reason}. ${ADVICE_ON_REFUSAL}`
      this.#options.onShutOut?.(new NotAMemberError(message))
    }
  }

  #shutOutBy(): PeerProblem | undefined {
    const ofOrigin = this.#problems.get(`${this.#options.origin}`)
    const ofPeers = this.#network.peers.map((peer) => this.#problems.get(`${peer}`))
    return [ofOrigin, ...(ofPeers.includes(undefined) ? [] : ofPeers)].find(isRefusal)
  }

  #identified({ peerId: id, protocols }: IdentifyResult): void {
    const { protocol } = this.#network
    const peerId = `${id}`
    const isFirstWord = this.#unidentified.delete(peerId)
    if (protocols.includes(protocol)) {
      this.#hasJoined = true
      this.servers.add(peerId)
      this.#problems.delete(peerId)
    } else if (isFirstWord) {
      const others = protocols.filter((other) => other.includes('/kad/')).slice(0, 3)
      const hint = others.length > 0 ? `It serves ${others.join(', ')}.` : 'It serves no DHT.'
      const reason = `is not a server of ${protocol}. ${hint}`
      this.#report(peerId, { type: 'peer-unsuitable', peerId, reason })
    }
  }

  #report(subject: string, problem: PeerProblem): void {
    this.#problems.set(subject, problem)
    this.#life.emit(problem)
    this.#verdictWait.wake()
  }
}

import type { IdentifyResult, Libp2p } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { Circuit } from '@multiformats/multiaddr-matcher'
import { describeError } from '../../runtime/errors.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Pause } from '../../runtime/loop.js'
import { peerIdOf } from '../addresses.js'
import type { Reachability } from '../nat/reachability.js'
import { isDecided } from '../nat/status.js'
import { keepDialling } from '../redial.js'
import type { NetworkChoice } from './network.js'

const VERDICT_WAIT_MS = 10_000

export type ReachingNode = Libp2p<{ reachability: Reachability }>

export type PeerEvent =
  /** Once for each outage. It is dialled again and again. */
  | { type: 'peer-unreachable'; address: string; reason: string }
  /** After an outage. */
  | { type: 'peer-reached'; address: string }
  /** It answers, and does not speak the protocol that it was named for. */
  | { type: 'peer-unsuitable'; peerId: string; reason: string }

export type PeerProblem = Exclude<PeerEvent, { type: 'peer-reached' }>

export interface MembershipStatus {
  /** A server of the DHT has been met in this run. */
  joined: boolean
  /** What is wrong now with the peers that were named. */
  peerProblems: PeerProblem[]
}

type Run = Pick<Lifetime<PeerEvent>, 'signal' | 'emit'>

/** A node's place in a DHT: it dials the network's peers, and knows what keeps it out. */
export class Membership {
  readonly #node: ReachingNode
  readonly #network: NetworkChoice
  readonly #life: Run
  readonly #onJoin: () => void
  /** By address, or by peer id for a peer that is unsuitable. */
  readonly #problems = new Map<string, PeerProblem>()
  /** The network's peers that have yet to say which protocols they speak. */
  readonly #unidentified: Set<string>
  readonly #verdictWait = new Pause()
  #hasJoined = false

  constructor(node: ReachingNode, network: NetworkChoice, life: Run, onJoin = (): void => {}) {
    this.#node = node
    this.#network = network
    this.#life = life
    this.#onJoin = onJoin
    this.#unidentified = new Set(network.peers.map(peerIdOf))
    node.addEventListener('peer:identify', ({ detail }) => this.#identified(detail))
    node.services.reachability.addEventListener('change', this.#verdictWait.wake)
  }

  /** Keeps the node connected to the network's peers until the abort. */
  join(): void {
    this.#onJoin()
    for (const address of this.#network.peers) this.stayConnected(address)
  }

  /** The same for one more address, which ends in a peer id and may lead through a relay. */
  stayConnected(target: Multiaddr): void {
    const { signal, emit } = this.#life
    const address = `${target}`
    const onFailure = (error: unknown, failures: number): void => {
      if (failures > 1) return
      this.#report(address, { type: 'peer-unreachable', address, reason: describeError(error) })
    }
    keepDialling({ signal, onFailure }, async () => {
      const connection = await (Circuit.matches(target)
        ? this.#node.services.reachability.connect(target, { signal })
        : this.#node.dial(target))
      if (this.#problems.delete(address)) emit({ type: 'peer-reached', address })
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

  #identified({ peerId: id, protocols }: IdentifyResult): void {
    const { protocol } = this.#network
    const peerId = `${id}`
    const isFirstWord = this.#unidentified.delete(peerId)
    if (protocols.includes(protocol)) {
      this.#hasJoined = true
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

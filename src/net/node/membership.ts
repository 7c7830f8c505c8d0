import type { NetworkChoice } from './network.js'
import {
  type PeerEvent,
  type ReachingNode,
  type StayConnectedOptions,
  stayConnected,
} from './stay-connected.js'

export type PeerProblem = Exclude<PeerEvent, { type: 'peer-reached' }>

export interface MembershipStatus {
  /** A server of the DHT has been met in this run. */
  joined: boolean
  /** What is wrong now with the peers that were named. */
  peerProblems: PeerProblem[]
}

/** Keeps `problems` at what is wrong now. */
export function notePeerEvent(problems: Map<string, PeerProblem>, event: PeerEvent): void {
  if (event.type === 'peer-reached') problems.delete(event.address)
  else problems.set('address' in event ? event.address : event.peerId, event)
}

/** A node's place in a DHT: it dials the network's peers, and knows what keeps it out. */
export class Membership {
  readonly #node: ReachingNode
  readonly #network: NetworkChoice
  readonly #options: StayConnectedOptions
  readonly #problems = new Map<string, PeerProblem>()
  #hasJoined = false

  constructor(node: ReachingNode, network: NetworkChoice, options: StayConnectedOptions) {
    this.#node = node
    this.#network = network
    this.#options = options
    node.addEventListener('peer:identify', ({ detail: { peerId, protocols } }) => {
      if (!protocols.includes(network.protocol)) return
      this.#hasJoined = true
      this.#problems.delete(`${peerId}`)
    })
  }

  /** Keeps the node connected to the network's peers until the abort. */
  join(): void {
    const { protocol, peers } = this.#network
    const faultOf = (protocols: string[]): string | undefined => {
      if (protocols.includes(protocol)) return undefined
      const others = protocols.filter((other) => other.includes('/kad/')).slice(0, 3)
      const hint = others.length > 0 ? `It serves ${others.join(', ')}.` : 'It serves no DHT.'
      return `is not a server of ${protocol}. ${hint}`
    }
    const emit = (event: PeerEvent): void => {
      notePeerEvent(this.#problems, event)
      this.#options.emit(event)
    }
    void stayConnected(this.#node, peers, faultOf, { signal: this.#options.signal, emit })
  }

  status(): MembershipStatus {
    return { joined: this.#hasJoined, peerProblems: [...this.#problems.values()] }
  }
}

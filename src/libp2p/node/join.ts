import type { Libp2p } from '@libp2p/interface'
import type { NetworkChoice } from './network.js'
import { type StayConnectedOptions, stayConnected } from './stay-connected.js'

/** Keeps the node connected to the network's peers until the abort, and says what goes wrong. */
export function joinNetwork(
  node: Libp2p,
  network: NetworkChoice,
  options: StayConnectedOptions,
): void {
  const faultOf = (protocols: string[]): string | undefined => {
    if (protocols.includes(network.protocol)) return undefined
    const others = protocols.filter((protocol) => protocol.includes('/kad/')).slice(0, 3)
    const hint = others.length > 0 ? `It serves ${others.join(', ')}.` : 'It serves no DHT.'
    return `is not a server of ${network.protocol}. ${hint}`
  }
  void stayConnected(node, network.peers, faultOf, options)
}

import type { Libp2p } from '@libp2p/interface'
import { describeError } from '../output.js'
import { peerIdOf } from './addresses.js'
import type { NetworkChoice } from './network.js'
import { stayConnected } from './stay-connected.js'

export interface JoinOptions {
  signal: AbortSignal
  note(line: string): void
  warn(line: string): void
}

/** Keeps the node connected to the network's peers until the abort, and says what goes wrong. */
export function joinNetwork(node: Libp2p, network: NetworkChoice, options: JoinOptions): void {
  const { signal, note, warn } = options
  const unchecked = new Set(network.peers.map(peerIdOf))
  node.addEventListener('peer:identify', ({ detail: { peerId, protocols } }) => {
    if (!unchecked.delete(peerId.toString()) || protocols.includes(network.protocol)) return
    const others = protocols.filter((protocol) => protocol.includes('/kad/')).slice(0, 3)
    const hint = others.length > 0 ? `It serves ${others.join(', ')}.` : 'It serves no DHT.'
    warn(`${peerId} is not a server of ${network.protocol}. ${hint}`)
  })
  for (const address of network.peers) {
    void stayConnected(node, address, {
      signal,
      onUnreachable: (error) => warn(`cannot reach ${address} (${describeError(error)}); retrying`),
      onReachable: () => note(`Reached ${address}`),
    })
  }
}

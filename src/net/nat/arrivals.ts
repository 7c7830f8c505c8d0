import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import type { Socket } from 'node:net'
import { isPlainTcp, portOf } from '../addresses.js'
import type { Context } from './context.js'

const ACCEPTED_SOCKETS = 'net.server.socket'

/**
 * Tells of each socket that one of the node's TCP listeners accepts, until the abort. libp2p's events
 * will not do: whoever tests an address may hang up before this side has finished the handshake.
 */
export function onArrival({ components, signal }: Context, listener: () => void): void {
  function onAccepted(message: unknown): void {
    const { localPort } = (message as { socket: Socket }).socket
    const listeners = components.transportManager.getAddrs().filter(isPlainTcp)
    if (listeners.some((address) => portOf(address) === localPort)) listener()
  }
  subscribe(ACCEPTED_SOCKETS, onAccepted)
  signal.addEventListener('abort', () => unsubscribe(ACCEPTED_SOCKETS, onAccepted))
}

import type { NodeComponents } from './components.js'

/** A service. libp2p withholds a public address until it is confirmed, as the user's choice does here. */
export function trustedListeners({ addressManager, events }: NodeComponents): object {
  events.addEventListener('transport:listening', ({ detail: listener }) => {
    for (const address of listener.getAddrs()) {
      addressManager.confirmObservedAddr(address, { type: 'transport' })
    }
  })
  return {}
}

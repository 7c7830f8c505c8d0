import type { NodeComponents } from './components.js'

/** libp2p withholds a public address until something confirms it. Here the user's choice does. */
export function trustListeners({ addressManager, events }: NodeComponents): void {
  events.addEventListener('transport:listening', ({ detail: listener }) => {
    for (const address of listener.getAddrs()) {
      addressManager.confirmObservedAddr(address, { type: 'transport' })
    }
  })
}

import type { Transport } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'

export type BeforeListen = (address: Multiaddr) => Promise<void>

/** libp2p takes no open socket, so whoever holds a port for it must let go at this moment. */
export function withBeforeListen<Components>(
  create: (components: Components) => Transport,
  beforeListen: BeforeListen,
): (components: Components) => Transport {
  return (components) => {
    const transport = create(components)
    const createListener = transport.createListener.bind(transport)
    transport.createListener = (options) => {
      const listener = createListener(options)
      const listen = listener.listen.bind(listener)
      listener.listen = (address) => beforeListen(address).then(() => listen(address))
      return listener
    }
    return transport
  }
}

import { readFileSync } from 'node:fs'
import type { ConnectionEncrypter, Transport } from '@libp2p/interface'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Libp2pOptions } from 'libp2p'
import { socketOf, writeThrough } from '../internals.js'

/** What every command's libp2p node has. It finds no peer and opens no port by itself. */
export function baseNodeOptions(beforeListen?: BeforeListen): Omit<Libp2pOptions, 'services'> {
  return {
    transports: [beforeListen ? withBeforeListen(tcp(), beforeListen) : tcp()],
    connectionEncrypters: [withGatheredWrites(noise())],
    streamMuxers: [yamux()],
    // The stock limit, five a second for each host, turns away peers that share one address.
    connectionManager: { inboundConnectionThreshold: 100, ...connectionLimits() },
    // A ping that waits behind a long transfer is late, not lost.
    connectionMonitor: { pingTimeout: { minTimeout: 30_000 } },
  }
}

/** libp2p would fail later, deep in a dial, and the library patches no global. */
export function requireWithResolvers(): void {
  if ('withResolvers' in Promise) return
  throw new Error(
    'libp2p needs Promise.withResolvers, which Node 20 lacks. Use Node 22, or define it first: ' +
      'see "Node 20" in docs/files/libp2p.md of the softstate package.',
  )
}

export type BeforeListen = (address: Multiaddr) => Promise<void>

/** libp2p takes no open socket, so whoever holds a port for it must let go at this moment. */
function withBeforeListen<Components>(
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

/**
 * Has each TCP connection that this encrypter secures send a message in one system call. As
 * shipped it makes one for each piece: the length, the text and the tag of every 64 KiB.
 */
function withGatheredWrites<Components, Encrypter extends ConnectionEncrypter>(
  create: (components: Components) => Encrypter,
): (components: Components) => Encrypter {
  return (components) => {
    const encrypter = create(components)
    for (const method of ['secureInbound', 'secureOutbound'] as const) {
      const secure = encrypter[method].bind(encrypter)
      encrypter[method] = (connection, options) => {
        const socket = socketOf(connection)
        if (socket !== undefined) writeThrough(connection, socket)
        return secure(connection, options)
      }
    }
    return encrypter
  }
}

/** Peers, with those still shaking hands, must leave descriptors for the files and the state. */
export function connectionLimits(): {
  maxConnections: number
  maxIncomingPendingConnections: number
} {
  const descriptors = descriptorLimit()
  return {
    maxConnections: Math.min(300, Math.floor(descriptors / 2)),
    maxIncomingPendingConnections: Math.min(100, Math.floor(descriptors / 8)),
  }
}

/** What `ulimit -n` allows. Node has no call for it, so it is known only where there is a /proc. */
function descriptorLimit(): number {
  try {
    const limits = readFileSync('/proc/self/limits', 'utf8')
    return Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity)
  } catch {
    return Infinity
  }
}

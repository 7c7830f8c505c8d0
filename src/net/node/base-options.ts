import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import type { Libp2pOptions } from 'libp2p'
import { type BeforeListen, withBeforeListen } from './before-listen.js'
import { connectionLimits } from './connection-limits.js'
import { withGatheredWrites } from './gathered-writes.js'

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

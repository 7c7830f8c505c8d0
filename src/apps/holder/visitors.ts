import type { Connection, PeerId } from '@libp2p/interface'
import type { BitswapServer } from '../../content/bitswap/responder.js'
import { internalsOf, type KadInternals, knownServers } from '../../net/internals.js'
import type { DhtNode } from '../../net/node/node.js'
import { Backoff, Loop } from '../../runtime/loop.js'

const TIDY_INTERVAL_MS = 10_000
const EXPIRE_INTERVAL_MS = 3_600_000
/** Of libp2p's `maxConnections`, at which it refuses everyone who dials in. */
const SHARE_TO_FILL = 3 / 4

/**
 * Keeps peers that dial in from using up the node, until the abort. libp2p would hold an idle one's
 * connection and its entry in the peer store for good, and a reader has a new peer id in every run.
 */
export function tidyVisitors(
  node: DhtNode,
  { isIdle }: BitswapServer,
  signal: AbortSignal,
  intervalMs = TIDY_INTERVAL_MS,
): void {
  const dht = internalsOf(node.services.dht)
  const log = node.logger.forComponent('softstate:visitors')
  const retry = new Backoff(intervalMs, intervalMs)
  const options = { signal, unref: true, retry, onFailure: log.error }
  const visitors = new Map<string, PeerId>()
  node.addEventListener(
    'connection:open',
    ({ detail: { direction, remotePeer } }) => {
      if (direction === 'inbound') visitors.set(`${remotePeer}`, remotePeer)
    },
    { signal },
  )
  new Loop(options, async () => {
    closeExcess(dht, (each) => isIdle(each) && each.timeline.open < Date.now() - intervalMs)
    const kept = new Set(knownServers(dht).map(String))
    for (const [name, id] of visitors) {
      if (kept.has(name) || node.getConnections(id).length > 0) continue
      visitors.delete(name)
      await node.peerStore.delete(id)
    }
    return intervalMs
  })
  // The peers that lookups have met expire after six hours, but only when they are read.
  new Loop(options, () => node.peerStore.forEach(() => {}).then(() => EXPIRE_INTERVAL_MS))
}

function closeExcess(
  { components: { connectionManager } }: KadInternals,
  mayClose: (connection: Connection) => boolean,
): void {
  const all = connectionManager.getConnections()
  const excess = all.length - Math.ceil(connectionManager.getMaxConnections() * SHARE_TO_FILL)
  const oldestFirst = all
    .filter((connection) => connection.direction === 'inbound' && mayClose(connection))
    .sort((a, b) => a.timeline.open - b.timeline.open)
  for (const connection of oldestFirst.slice(0, Math.max(0, excess))) {
    connection.close().catch((error) => connection.abort(error))
  }
}

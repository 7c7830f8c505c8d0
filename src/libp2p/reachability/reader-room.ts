import { type Connection, KEEP_ALIVE, type PeerId } from '@libp2p/interface'
import { Chore } from './chore.js'
import type { NodeComponents } from './components.js'
import type { Context } from './context.js'

/** The part of the node's connection limit that its own dials never take. */
const READERS_PART = 1 / 3
/** Closing some more than needed saves doing so again at the next dial. */
const TRIM_TO = 0.9
const TRIM_INTERVAL_MS = 2_000
const PROTECTED = 50
const PROTECTED_FOR_MS = 60 * 60_000

/** Makes the peer's connections the last to be closed, here and by libp2p, for an hour. */
export async function protect(
  { peerStore }: NodeComponents,
  peer: PeerId,
  role: 'anchor' | 'relay' | 'neighbour' | 'reader',
): Promise<void> {
  const tags = { [`softstate-${role}`]: { value: PROTECTED, ttl: PROTECTED_FOR_MS } }
  await peerStore.merge(peer, { tags })
}

/**
 * libp2p refuses every reader once it is at its connection limit, and announcing alone gets it
 * there. So idle connections to servers are closed early, and busy ones do not count against readers.
 */
export function keepRoomForReaders(context: Context): void {
  const { components, signal } = context
  const { connectionManager, events } = components
  const limit = connectionManager.getMaxConnections()
  const room = Math.ceil(limit * READERS_PART)
  const budget = limit - room
  if (!Number.isFinite(limit)) return
  const dialled = (): Connection[] =>
    connectionManager.getConnections().filter(({ direction }) => direction === 'outbound')
  const fitLimit = (): void =>
    connectionManager.setMaxConnections(Math.max(limit, dialled().length + room))

  new Chore(context, async () => {
    const open = dialled()
    if (open.length > budget) {
      const surplus = open.length - Math.floor(budget * TRIM_TO)
      const closing = (await leastNeededFirst(components, open)).filter(isIdle).slice(0, surplus)
      await Promise.all(closing.map((each) => each.close().catch((error) => each.abort(error))))
    }
    fitLimit()
    return TRIM_INTERVAL_MS
  })
  events.addEventListener('connection:open', fitLimit, { signal })
  signal.addEventListener('abort', () => connectionManager.setMaxConnections(limit))
}

function isIdle({ streams }: Connection): boolean {
  return streams.length === 0
}

/** By the worth of their peers' tags, and then oldest first. Those to be kept alive are left out. */
async function leastNeededFirst(
  { peerStore }: NodeComponents,
  connections: Connection[],
): Promise<Connection[]> {
  const valued = await Promise.all(
    connections.map(async (connection) => {
      const peer = await peerStore.get(connection.remotePeer).catch(() => undefined)
      let worth = 0
      for (const [name, { value }] of peer?.tags ?? []) {
        worth += name.startsWith(KEEP_ALIVE) ? Infinity : value
      }
      return { connection, worth }
    }),
  )
  return valued
    .filter(({ worth }) => worth < Infinity)
    .sort((a, b) => a.worth - b.worth || a.connection.timeline.open - b.connection.timeline.open)
    .map(({ connection }) => connection)
}

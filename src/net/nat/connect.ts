import { type Connection, isPeerId, type PeerId, type PeerInfo } from '@libp2p/interface'
import { peerIdFromString } from '@libp2p/peer-id'
import { CODE_P2P, isMultiaddr, type Multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import { isPlainTcp, scopeOf, withPeerId } from '../addresses.js'
import { clientOf } from '../dht/client.js'
import { kadDhtOf, type NodeComponents } from '../internals.js'
import type { Context } from './context.js'
import { dialAny } from './direct-dial.js'
import type { PortMapper } from './port-mapping.js'

const DIAL_TIMEOUT_MS = 30_000
const LAN_TIMEOUT_MS = 2_000
/** The holder calls back once, and then punches three times, for five seconds each. */
const UPGRADE_TIMEOUT_MS = 18_000
/** Where the hub carries files, only the call back and the first punch are waited for. */
const FIRST_PUNCH_MS = 6_000
/** A server that has just been dialled enters the routing table within this time. */
const SERVER_WAIT_MS = 2_000
const MOST_LAN_ADDRESSES = 8

export type ConnectTarget = PeerId | PeerInfo | Multiaddr

/** The peer answers through a relay, which carries no files, and no direct connection came about. */
export class NoDirectPathError extends Error {
  override readonly name = 'NoDirectPathError'
}

/** Whether it leads through a hub that carries files on it. */
export function isCarried({ isMember }: Context, connection: Connection): boolean {
  const { direct, limits, status } = connection
  return isMember && !direct && limits === undefined && status === 'open'
}

/** Dials the peer. If that leads through a relay, waits for the direct connection that follows. */
export async function connect(
  context: Context,
  mapper: PortMapper,
  target: ConnectTarget,
  signal: AbortSignal | undefined,
): Promise<Connection> {
  const { components, contacts } = context
  const peer = peerInfoOf(target)
  const existing = (): Connection[] => components.connectionManager.getConnections(peer.id)
  const direct = (): Connection | undefined =>
    existing().find((connection) => connection.direct && connection.status === 'open')
  const first =
    direct() ??
    existing().findLast((connection) => isCarried(context, connection)) ??
    (await dial(context, peer, signal))
  if (first.direct) return first
  const timeoutMs = isCarried(context, first)
    ? Math.min(first.timeline.open + FIRST_PUNCH_MS - Date.now(), FIRST_PUNCH_MS)
    : UPGRADE_TIMEOUT_MS
  if (timeoutMs <= 0) return first
  const nearby = new AbortController()
  let found: Connection | undefined
  try {
    found = await withDeadline({ signal, timeoutMs, what: 'Punching a hole' }, (waiting) => {
      dialOnLan(context, peer, first, nearby.signal).catch(() => {})
      return contacts.until(direct, waiting)
    })
    return found
  } catch {
    signal?.throwIfAborted()
    if (isCarried(context, first)) return first
    throw new NoDirectPathError(explain(peer.id, mapper))
  } finally {
    nearby.abort()
    // Another caller may be waiting for one that is carried.
    if (found || !isCarried(context, first)) first.close().catch((error) => first.abort(error))
  }
}

function peerInfoOf(target: ConnectTarget): PeerInfo {
  if (isPeerId(target)) return { id: target, multiaddrs: [] }
  if (!isMultiaddr(target)) return target
  const last = target.getComponents().at(-1)
  if (last?.code !== CODE_P2P) throw new TypeError(`${target} must end in /p2p/<peer id>`)
  return { id: peerIdFromString(last.value as string), multiaddrs: [target] }
}

/** At the known addresses, and then at those that the network has now, since relays come and go. */
async function dial(
  { components, signal: stopped }: Context,
  { id, multiaddrs }: PeerInfo,
  signal: AbortSignal | undefined,
): Promise<Connection> {
  const dialAt = (addresses: Multiaddr[], signal: AbortSignal): Promise<Connection> => {
    const whole = addresses.map((address) => withPeerId(address, id))
    // Without `force` an earlier relayed connection is returned, whose one punch is long over.
    const options = { signal, force: true }
    return components.connectionManager.openConnection(whole.length > 0 ? whole : id, options)
  }
  const deadline = { signal, timeoutMs: DIAL_TIMEOUT_MS, what: `Dialling ${id}` }
  try {
    return await withDeadline(deadline, (dialling) => dialAt(multiaddrs, dialling))
  } catch (error) {
    signal?.throwIfAborted()
    stopped.throwIfAborted()
    return withDeadline(deadline, async (dialling) => {
      // A node with no DHT may still have been told of new addresses while it was connected.
      const found = await findPeer(components, id, dialling).catch(() =>
        components.peerStore.getInfo(id),
      )
      return dialAt(found.multiaddrs, dialling)
    }).catch(() => {
      signal?.throwIfAborted()
      throw error
    })
  }
}

/** kad-dht would hold the lookup until it knows a server, so this gives up once none is being dialled. */
async function findPeer(
  components: NodeComponents,
  id: PeerId,
  signal: AbortSignal,
): Promise<PeerInfo> {
  const dht = kadDhtOf(components)
  const client = dht && clientOf(dht)
  const deadline = { signal, timeoutMs: SERVER_WAIT_MS, what: 'Meeting a DHT server' }
  while (client?.knowsServer === false) {
    await withDeadline(deadline, (waiting) => client.untilServerKnown(waiting)).catch((error) => {
      if (signal.aborted || components.connectionManager.getDialQueue().length === 0) throw error
    })
  }
  return components.peerRouting.findPeer(id, { signal, useCache: false })
}

/** Two nodes behind one router cannot punch, as few routers loop a packet back, and need not. */
async function dialOnLan(
  { components }: Context,
  { id }: PeerInfo,
  relayed: Connection,
  ended: AbortSignal,
): Promise<Connection> {
  const told = await new Promise<Multiaddr[]>((resolve) => {
    components.events.addEventListener(
      'peer:identify',
      ({ detail }) => detail.connection === relayed && resolve(detail.listenAddrs),
      { signal: ended },
    )
  })
  const addresses = told
    .filter((address) => isPlainTcp(address) && scopeOf(address) === 'lan')
    .slice(0, MOST_LAN_ADDRESSES)
    .map((address) => withPeerId(address, id))
  return dialAny(components, addresses, { signal: ended, connectTimeoutMs: LAN_TIMEOUT_MS })
}

function explain(peer: PeerId, { mapping }: PortMapper): string {
  const cause =
    mapping?.stability === 'random'
      ? "This side's router gives each connection another port"
      : "The other side's router or firewall may be one that lets no hole be punched"
  return `${peer} answers through a relay, but there is no direct path to it. ${cause}. Forward a TCP port to it on its router, or run it on a public host.`
}

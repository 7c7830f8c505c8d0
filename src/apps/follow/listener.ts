import { identify } from '@libp2p/identify'
import type { PeerId } from '@libp2p/interface'
import { ping } from '@libp2p/ping'
import type { Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { isHub } from '../../net/nat/hub-relay.js'
import { reachability } from '../../net/nat/reachability.js'
import { baseNodeOptions } from '../../net/node/base-options.js'
import type { PeerProblem } from '../../net/node/membership.js'
import type { Announcement } from '../feed/announcement.js'
import { REPEAT_MAX_MS } from '../feed/root-publisher.js'
import { readAnnouncement, rootFeedService, rootTopic } from '../feed/topic.js'
import { type PeerEvent, stayConnected } from './stay-connected.js'
import type { FollowEvent, FollowStatus } from './types.js'

/** One repeat, and its way through the relays. */
const RELAYED_FOR_MS = REPEAT_MAX_MS + 10_000
/** Long enough for two repeats. */
const SILENCE_MS = 2 * REPEAT_MAX_MS + 30_000

interface ListenerInit {
  publisher: PeerId
  /** The publisher's address, and any relays'. */
  addresses: Multiaddr[]
  onAnnouncement(announcement: Announcement): void
  emit(event: FollowEvent): void
  /** Ends the dialling. Abort it before `stop`. */
  signal: AbortSignal
  silenceMs?: number
}

export interface Listener {
  /** Dials the addresses, now and whenever a connection is lost. */
  connect(): void
  status(): Pick<
    FollowStatus,
    'peers' | 'link' | 'lastHeardAtMs' | 'silent' | 'peerProblems' | 'naming'
  >
  stop(): Promise<void>
}

/** A node that opens no port, and reports what the publisher signed. */
export async function createListener(init: ListenerInit): Promise<Listener> {
  const { publisher, addresses, onAnnouncement, emit, signal, silenceMs = SILENCE_MS } = init
  // The identity is new in each run. Under an old one, the publisher would go on writing to the
  // dead connection of a follower that lost power.
  const node = await createLibp2p({
    ...baseNodeOptions(),
    services: {
      identify: identify(),
      ping: ping(),
      pubsub: rootFeedService(publisher),
      reachability: reachability({ dialOnly: true }),
    },
  })

  let lastHeardAtMs: number | undefined
  let silent = false
  // A relay stays connected when the share is gone. Only what it passes on shows that one is there.
  let relayedUntilMs = -Infinity
  const isDirect = (): boolean => node.getConnections(publisher).some(({ direct }) => direct)
  const link = (): FollowStatus['link'] => {
    if (isDirect()) return 'direct'
    return node.getPeers().length > 0 && performance.now() < relayedUntilMs ? 'relayed' : 'none'
  }
  // Gossipsub does not reopen a stream that failed on a connection that lives on.
  const watchdog = setInterval(() => {
    if (!silent && node.getPeers().length > 0) emit({ type: 'silent', forMs: silenceMs })
    silent = true
    for (const connection of node.getConnections()) connection.abort(new Error('silent'))
  }, silenceMs)

  // `share` prints a DHT server's address beside its own, and the two are easily mixed up.
  const faultOf = (protocols: string[]): string | undefined =>
    node.services.pubsub.protocols.some((protocol) => protocols.includes(protocol))
      ? undefined
      : 'does not speak gossipsub, so it is neither a share nor a relay'

  node.services.pubsub.addEventListener('message', ({ detail }) => {
    const announcement = readAnnouncement(detail, publisher)
    if (announcement === undefined) return
    lastHeardAtMs = Date.now()
    relayedUntilMs = isDirect() ? -Infinity : performance.now() + RELAYED_FOR_MS
    silent = false
    watchdog.refresh()
    onAnnouncement(announcement)
  })
  node.services.pubsub.subscribe(rootTopic(publisher))

  const problems = new Map<string, PeerProblem>()
  // A group gives its hub to every command. It passes on no version, but leads to a share behind NAT.
  const hubs = new Set<string>()
  node.addEventListener('peer:identify', ({ detail }) => {
    if (isHub(detail) && !detail.peerId.equals(publisher)) hubs.add(`${detail.peerId}`)
  })
  const onPeerEvent = (event: PeerEvent): void => {
    if (event.type === 'peer-unsuitable' && hubs.has(event.peerId)) return
    if (event.type === 'peer-reached') problems.delete(event.address)
    else problems.set('address' in event ? event.address : event.peerId, event)
    emit(event)
  }
  let dialling: Promise<void> | undefined

  return {
    connect() {
      dialling = stayConnected(node, addresses, faultOf, { signal, emit: onPeerEvent })
    },
    status: () => ({
      peers: node.getPeers().length,
      link: link(),
      lastHeardAtMs,
      silent,
      peerProblems: [...problems.values()],
    }),
    async stop() {
      clearInterval(watchdog)
      await node.stop()
      await dialling
    },
  }
}

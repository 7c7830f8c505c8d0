import { setMaxListeners } from 'node:events'
import { identify } from '@libp2p/identify'
import type { PeerId } from '@libp2p/interface'
import { ping } from '@libp2p/ping'
import type { Multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { printNote, printWarning } from '../../cli/output.js'
import { duration } from '../../common/words.js'
import { baseNodeOptions } from '../../libp2p/node/base-options.js'
import { stayConnected } from '../../libp2p/node/stay-connected.js'
import type { FollowState } from '../../status/report.js'
import type { Announcement } from '../feed/announcement.js'
import { REPEAT_MAX_MS } from '../feed/root-publisher.js'
import { readAnnouncement, rootFeedService, rootTopic } from '../feed/topic.js'

/** Long enough for two repeats. */
const SILENCE_MS = 2 * REPEAT_MAX_MS + 30_000

interface ListenerInit {
  publisher: PeerId
  /** The publisher's address, and any relays'. */
  addresses: Multiaddr[]
  onAnnouncement(announcement: Announcement): void
  silenceMs?: number
}

interface Listener {
  /** Dials the addresses, now and whenever a connection is lost. */
  connect(): void
  status(): Pick<FollowState, 'peers' | 'lastHeardAtMs' | 'silent'>
  stop(): Promise<void>
}

/** A node that opens no port, and reports what the publisher signed. */
export async function createListener(init: ListenerInit): Promise<Listener> {
  const { publisher, addresses, onAnnouncement, silenceMs = SILENCE_MS } = init
  // The identity is new in each run. Under an old one, the publisher would go on writing to the
  // dead connection of a follower that lost power.
  const node = await createLibp2p({
    ...baseNodeOptions(),
    services: { identify: identify(), ping: ping(), pubsub: rootFeedService(publisher) },
  })

  let lastHeardAtMs: number | undefined
  let silent = false
  // Gossipsub does not reopen a stream that failed on a connection that lives on.
  const watchdog = setInterval(() => {
    if (!silent && node.getPeers().length > 0) {
      printWarning(`${publisher} has announced nothing for ${duration(silenceMs)}; dialling anew`)
    }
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
    silent = false
    watchdog.refresh()
    onAnnouncement(announcement)
  })
  node.services.pubsub.subscribe(rootTopic(publisher))

  const stopping = new AbortController()
  const { signal } = stopping
  // Each address waits on it, and Node warns of a leak past ten.
  setMaxListeners(0, signal)
  let dialling: Promise<void> | undefined

  return {
    connect() {
      dialling = stayConnected(node, addresses, faultOf, {
        signal,
        note: printNote,
        warn: printWarning,
      })
    },
    status: () => ({ peers: node.getPeers().length, lastHeardAtMs, silent }),
    async stop() {
      clearInterval(watchdog)
      stopping.abort()
      await node.stop()
      await dialling
    },
  }
}

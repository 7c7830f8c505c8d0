import { createHash } from 'node:crypto'
import type { PeerId, PeerInfo } from '@libp2p/interface'
import { withDeadline } from '@softstate/core/internal'
import { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import { sha256 } from 'multiformats/hashes/sha2'
import { type Fetcher, MOST_FELLOWS } from '../../content/fetch/fetcher.js'
import { lookUpProviders } from '../../net/dht/providers.js'
import type { DhtNode } from '../../net/node/node.js'
import { DhtProvider } from '../../net/provider/dht-provider.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Backoff, Loop } from '../../runtime/loop.js'

const MEETING_TIMEOUT_MS = 60_000
/** A new fellow dials by itself. It looks again for those that it missed, or whose connection was lost. */
const FIRST_PAUSE_MS = 1_000
const LONGEST_PAUSE_MS = 600_000
/** Records outlive their mirrors, so there are more dials than places. */
const MOST_DIALS = 2 * MOST_FELLOWS
/** The first search ends after these, even if no server takes the record. */
const MOST_FIRST_LOOKUPS = 3
const HELD = Uint8Array.of(1)

interface FellowsInit {
  node: DhtNode
  fetcher: Fetcher
  /** What is mirrored. Whoever knows it may read it. */
  source: string
  life: Pick<Lifetime<never>, 'signal' | 'defer'>
}

/**
 * Finds the other mirrors of the same source before there is anything to fetch, and gives them to
 * the fetcher. Each announces one key, and dials those that have announced it. Servers see that key,
 * so a fellow also shows that it knows the source: by a protocol name, which is its own alone.
 *
 * Call it before the node joins its network. What it returns runs until the abort.
 */
export async function openFellows(init: FellowsInit): Promise<() => Promise<void>> {
  const { node, fetcher, source, life } = init
  const { dht, reachability } = node.services
  const key = CID.createV1(raw.code, await sha256.digest(Buffer.from(`mirrors of ${source}`)))
  const badgeOf = (peer: PeerId): string =>
    `/softstate/fellow/1/${createHash('sha256').update(`${peer} ${source}`).digest('hex')}`
  await node.handle(badgeOf(node.peerId), (stream) => stream.abort(new Error('Only a name')))
  node.addEventListener('peer:identify', ({ detail: { peerId, protocols, connection } }) => {
    // Through a hub, the fellows would only move the load there.
    if (connection.direct && protocols.includes(badgeOf(peerId))) fetcher.addFellow(connection)
  })

  fetcher.meeting.beginMeeting(`${node.peerId}`)
  let meeting: Loop | undefined
  let isAnnounced = false
  const provider = new DhtProvider(dht, {
    holdings: { origin: () => [key.multihash.bytes], coverage: () => HELD },
    // Of two that start together, the one whose record is stored last then finds the other.
    onEvent(event) {
      if (event.type === 'seeded') announce()
      if (event.type !== 'sent' || event.accepted === 0) return
      isAnnounced = true
      meeting?.wake()
    },
  })
  life.defer(() => provider.stop())
  /** Now, and not when the sweep or a retry comes to it. */
  const announce = (): void => void provider.republisher.refresh(key.multihash.bytes)
  const dialling = new Map<string, Promise<unknown>>()

  function dial(peer: PeerInfo): void {
    const id = `${peer.id}`
    if (peer.id.equals(node.peerId) || dialling.has(id) || dialling.size >= MOST_DIALS) return
    const connecting = inTime((signal) => reachability.connect(peer, { signal })).catch(() => {})
    dialling.set(
      id,
      connecting.then(() => dialling.delete(id)),
    )
  }

  function inTime(work: (signal: AbortSignal) => Promise<unknown>): Promise<unknown> {
    const { signal } = life
    return withDeadline({ timeoutMs: MEETING_TIMEOUT_MS, what: 'Meeting mirrors', signal }, work)
  }

  return () => {
    provider.start()
    const pauses = new Backoff(FIRST_PAUSE_MS, LONGEST_PAUSE_MS)
    meeting = new Loop({ signal: life.signal, unref: true }, async () => {
      const isLast = isAnnounced || pauses.failures >= MOST_FIRST_LOOKUPS
      const lookUp = (signal: AbortSignal) =>
        lookUpProviders(dht, key, { signal, onProvider: dial })
      await inTime(lookUp).catch(() => {})
      if (!isAnnounced) announce()
      if (isLast) void Promise.all(dialling.values()).then(() => fetcher.meeting.endMeeting())
      return pauses.next()
    })
    return meeting.done
  }
}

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
const FIRST_RETRY_MS = 5_000
/** For fellows whose connection was lost. A new one dials by itself. */
const MEET_AGAIN_MS = 600_000
/** Records outlive their mirrors, so there are more dials than places. */
const MOST_DIALS = 2 * MOST_FELLOWS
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
    if (connection.direct && protocols.includes(badgeOf(peerId)))
      fetcher.addFellow(connection, `${node.peerId}`)
  })

  let meeting: Loop | undefined
  const provider = new DhtProvider(dht, {
    holdings: { origin: () => [key.multihash.bytes], coverage: () => HELD },
    // Of two that start together, the one whose record is stored last then finds the other.
    onEvent: (event) => event.type === 'sent' && event.accepted > 0 && meeting?.wake(),
  })
  life.defer(() => provider.stop())
  const dialling = new Set<string>()

  function dial(peer: PeerInfo): void {
    const id = `${peer.id}`
    if (peer.id.equals(node.peerId) || dialling.has(id) || dialling.size >= MOST_DIALS) return
    dialling.add(id)
    void inTime((signal) => reachability.connect(peer, { signal }))
      .catch(() => {})
      .then(() => dialling.delete(id))
  }

  function inTime(work: (signal: AbortSignal) => Promise<unknown>): Promise<unknown> {
    const { signal } = life
    return withDeadline({ timeoutMs: MEETING_TIMEOUT_MS, what: 'Meeting mirrors', signal }, work)
  }

  return () => {
    provider.start()
    provider.republisher.added(key.multihash.bytes)
    const retry = new Backoff(FIRST_RETRY_MS, MEET_AGAIN_MS)
    meeting = new Loop({ signal: life.signal, unref: true, retry }, async () => {
      await inTime((signal) => lookUpProviders(dht, key, { signal, onProvider: dial }))
      return MEET_AGAIN_MS
    })
    return meeting.done
  }
}

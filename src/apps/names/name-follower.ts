import type { NameRecord } from '../../net/names/record.js'
import { type NameTarget, nameOf } from '../../net/names/target.js'
import { watchName } from '../../net/names/watch.js'
import type { NetworkChoice } from '../../net/node/network.js'
import { startNode } from '../../net/node/node.js'
import type { Announcement } from '../feed/announcement.js'
import type { Listener } from '../follow/listener.js'
import type { FollowEvent, FollowStatus } from '../follow/types.js'

/** Two polls, and their lookups. */
const FRESH_FOR_MS = 150_000

interface NameListenerInit {
  target: NameTarget
  network: NetworkChoice
  /** The highest version heard so far, in any run. */
  latest(): Announcement | undefined
  onAnnouncement(announcement: Announcement): void
  emit(event: FollowEvent): void
  /** Ends the watching. Abort it before `stop`. */
  signal: AbortSignal
}

/** A DHT client that opens no port, and reports a name's records as versions. */
export async function createNameListener(init: NameListenerInit): Promise<Listener> {
  const { target, network, emit, signal } = init
  const life = { signal, emit, defer() {} }
  const { node, membership } = await startNode(network, life, { origin: target.address })
  let lastHeardAtMs: number | undefined
  let freshUntilMs = -Infinity
  let isOwnerHeard = false
  let nameProblem: string | undefined
  let watching: Promise<void> | undefined

  function onProblem({ message: reason }: Error): void {
    if (reason !== nameProblem) emit({ type: 'name-problem', reason })
    nameProblem = reason
  }

  // Every record that is heard is offered, since a repeat is what runs a failed command again.
  function onHeard(record: NameRecord, from: 'owner' | 'servers'): void {
    if (record.path.length > 0 || record.sequence > Number.MAX_SAFE_INTEGER) {
      const fault =
        record.path.length > 0 ? 'points inside a root' : 'has too high a sequence number'
      onProblem(new Error(`/ipns/${nameOf(target.name)} ${fault}, so it cannot be followed.`))
      return
    }
    lastHeardAtMs = Date.now()
    freshUntilMs = performance.now() + FRESH_FOR_MS
    isOwnerHeard ||= from === 'owner'
    nameProblem = undefined
    const heard = { version: Number(record.sequence), root: `${record.root}` }
    const latest = init.latest()
    // A share that restarts raises its number, and that is no new version.
    const isSame = latest?.root === heard.root && heard.version >= latest.version
    init.onAnnouncement(isSame ? { version: latest.version, root: latest.root } : heard)
  }

  function link(): FollowStatus['link'] {
    if (isOwnerHeard && node.getConnections(target.name).some(({ direct }) => direct))
      return 'direct'
    const isFresh = nameProblem === undefined && performance.now() < freshUntilMs
    return isFresh && node.getPeers().length > 0 ? 'dht' : 'none'
  }

  return {
    connect() {
      membership.join()
      watching = watchName(node, target, { signal, onHeard, onProblem })
    },
    status: () => ({
      peers: node.getPeers().length,
      link: link(),
      lastHeardAtMs,
      silent: false,
      peerProblems: membership.status().peerProblems,
      naming: { name: nameOf(target.name), problem: nameProblem },
    }),
    async stop() {
      await node.stop()
      await watching
    },
  }
}

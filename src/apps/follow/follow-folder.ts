import { join, resolve } from 'node:path'
import { Inbox } from '@softstate/core'
import { requireDelay, requireFunction } from '@softstate/core/internal'
import type { NameRecord } from '../../net/names/record.js'
import { type NameTarget, nameOf, parseTarget } from '../../net/names/target.js'
import { nameWatcher } from '../../net/names/watch.js'
import type { PeerProblem } from '../../net/node/membership.js'
import {
  chooseNetwork,
  type NetworkChoice,
  refuseAllButNetwork,
  requireNetwork,
} from '../../net/node/network.js'
import { startNode } from '../../net/node/node.js'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { launch } from '../../runtime/launch.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { followStateFolder } from '../../runtime/locations.js'
import { readRecordFile, writeRecordFile } from '../../runtime/record-file.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { datastoreStore } from '../../stores/datastore/index.js'
import { type FolderVersion, VERSION_FILE } from '../names/version-file.js'
import type { FollowEvent, Follower, FollowOptions } from './types.js'
import { VersionQueue } from './version-queue.js'

/** Long enough for two repeats. */
const SILENCE_MS = 180_000
const NOT_A_SHARE = 'publishes no name, so it is no share'

/**
 * Hands over each new version of a shared folder once, across restarts of either side. It resolves
 * when it has begun to dial. A share that cannot be reached is an event, and no error.
 *
 * @param share The share's name, with `peers` or `public`; or one of its addresses.
 * @example
 * const follower = await followFolder(address, { onVersion: ({ root }) => deploy(root) })
 * await follower.stop()
 * @throws An error named `InvalidOptionsError` for a bad name or address; another if the state cannot be used.
 */
export async function followFolder(share: string, options: FollowOptions): Promise<Follower> {
  const {
    onVersion,
    onEvent,
    signal,
    start,
    stateDir: given,
    staleAfterMs = 60_000,
    ...rest
  } = options
  refuseAllButNetwork(rest)
  requireFunction('onVersion', onVersion)
  requireDelay('staleAfterMs', staleAfterMs)
  if (given === '') throw new InvalidOptionsError((name) => `${name('stateDir')} needs a folder`)
  const target = parseFollowed(share)
  const network = target.address ? chooseNetwork(options, target) : requireNetwork(options)
  const following = `${target.name}`
  const stateDir = resolve(given ?? followStateFolder(following))

  return launch<Follower, FollowEvent>(options, async (life) => {
    const datastore = await holdStateFolder(stateDir, life)
    // Both names carry the share's id, so a state folder that is used for another hides nothing.
    const latestFile = join(stateDir, `latest-${following}.json`)
    const store = datastoreStore(datastore, { namespace: `follow-${following}` })
    const latest = await readRecordFile(latestFile, VERSION_FILE)
    const inbox = await Inbox.open({ store, retentionMs: Infinity, maxTrackedMessages: null })
    life.defer(() => inbox.close())
    const queue = new VersionQueue({
      inbox,
      latest,
      staleAfterMs,
      saveLatest: (version) => writeRecordFile(latestFile, VERSION_FILE, version),
      handle: (version, signal) => onVersion({ ...version }, { signal }),
      emit: life.emit,
      onFatal: life.fail,
    })
    life.signal.addEventListener('abort', () => void queue.stop())
    life.defer(() => queue.stop())
    return { stateDir, ...(await listen(target, network, queue, life)) }
  })
}

/** Offers every record to the queue, since a repeat is what runs a failed command again. It opens no port. */
async function listen(
  target: NameTarget,
  network: NetworkChoice,
  queue: VersionQueue,
  life: Lifetime<FollowEvent>,
): Promise<Pick<Follower, 'start' | 'status'>> {
  const { signal, emit } = life
  const { node, membership } = await startNode(network, life, { origin: target.address })
  let fault: 'silent' | PeerProblem | undefined
  const watchdog = setInterval(() => {
    const connections = node.getConnections(target.name)
    if (!target.address || connections.length === 0 || typeof fault === 'object') return
    if (fault === undefined) emit({ type: 'silent', forMs: SILENCE_MS })
    fault = 'silent'
    for (const connection of connections) connection.abort(new Error('silent'))
  }, SILENCE_MS)
  life.defer(() => clearInterval(watchdog))

  const follower = nameWatcher(node, target, {
    signal,
    onRecord(record) {
      queue.offer(versionOf(record))
      fault = undefined
      watchdog.refresh()
    },
    onProblem({ name, message, cause }) {
      // `share` prints a DHT server's address beside its own, and the two are easily mixed up.
      if ((cause as Error | undefined)?.name === 'UnsupportedProtocolError') {
        fault = { type: 'peer-unsuitable', peerId: `${target.name}`, reason: NOT_A_SHARE }
        emit(fault)
      }
      // An address that cannot be reached has an event of its own, and needs no record at the servers.
      if (target.address === undefined || name !== 'NameNotFoundError')
        emit({ type: 'name-problem', reason: message })
    },
  })
  return {
    async start() {
      membership.join()
      if (target.address) membership.stayConnected(target.address)
      life.spawn(follower.run)
    },
    status() {
      const { problem, ...link } = follower.status()
      const { peerProblems } = membership.status()
      return {
        following: `${target.name}`,
        ...link,
        peers: node.getPeers().length,
        closedGroup: network.secret !== undefined,
        silent: fault === 'silent',
        peerProblems: typeof fault === 'object' ? [fault, ...peerProblems] : peerProblems,
        naming: network.kind === 'embedded' ? undefined : { name: nameOf(target.name), problem },
        versions: queue.status(),
      }
    },
  }
}

function versionOf({ name, root, path, sequence }: NameRecord): FolderVersion {
  if (path.length === 0 && sequence <= Number.MAX_SAFE_INTEGER) {
    return { version: Number(sequence), root: `${root}` }
  }
  const fault = path.length > 0 ? 'points inside a root' : 'has too high a sequence number'
  throw new Error(`/ipns/${nameOf(name)} ${fault}, so it cannot be followed.`)
}

function parseFollowed(text: string): NameTarget {
  const target = parseTarget(text)
  if (target.kind === 'name' && target.path.length === 0) return target
  throw new InvalidOptionsError(
    target.kind === 'cid'
      ? `"${text}" is a CID, which never changes. Give a name or an address.`
      : `Only a whole share can be followed. Leave out /${target.path.join('/')}`,
  )
}

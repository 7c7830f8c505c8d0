import { join, resolve } from 'node:path'
import { peerIdFromString } from '@libp2p/peer-id'
import { Inbox } from '@softstate/core'
import { requireDelay, requireFunction, withDefaults } from '@softstate/core/internal'
import { InvalidOptionsError, requireShapes } from '../../common/invalid-options.js'
import { Lifetime } from '../../common/lifetime.js'
import { parseHolderAddress, peerIdOf } from '../../libp2p/node/addresses.js'
import { requireWithResolvers } from '../../libp2p/node/base-options.js'
import { datastoreStore } from '../../stores/datastore/index.js'
import { loadAnnouncement, saveAnnouncement } from '../feed/announcement-file.js'
import { followStateFolder } from '../state/locations.js'
import { holdStateFolder } from '../state/state-folder.js'
import { createListener } from './listener.js'
import type { FollowEvent, Follower, FollowOptions } from './types.js'
import { VersionQueue } from './version-queue.js'

/**
 * Hands over each new version of a shared folder once, across restarts of either side. It resolves
 * when it has begun to dial. A share that cannot be reached is an event, and no error.
 *
 * @param address One of the share's addresses, which ends in `/p2p/<peer id>`.
 * @example
 * const follower = await followFolder(address, { onVersion: ({ root }) => deploy(root) })
 * await follower.stop()
 * @throws An error named `InvalidOptionsError` for a bad address; another if the state cannot be used.
 */
export async function followFolder(address: string, options: FollowOptions): Promise<Follower> {
  const { onVersion, onEvent, signal, stateDir: given, ...rest } = options
  const defaults = { peers: [] as readonly string[], staleAfterMs: 60_000, start: true }
  const { peers, staleAfterMs, start } = withDefaults(defaults, rest)
  requireFunction('onVersion', onVersion)
  requireShapes({ peers })
  requireDelay('staleAfterMs', staleAfterMs)
  if (given === '') throw new InvalidOptionsError((name) => `${name('stateDir')} needs a folder`)
  const addresses = [address, ...peers].map(parseHolderAddress)
  const following = peerIdOf(addresses[0])
  const stateDir = resolve(given ?? followStateFolder(following))
  requireWithResolvers()

  const life = new Lifetime<FollowEvent>({ signal, onEvent })
  const follower = await life.run(async (): Promise<Follower> => {
    const datastore = await holdStateFolder(stateDir, life)
    // Both names carry the share's id, so a state folder that is used for another hides nothing.
    const latestFile = join(stateDir, `latest-${following}.json`)
    const store = datastoreStore(datastore, { namespace: `follow-${following}` })
    const latest = await loadAnnouncement(latestFile)
    const inbox = await Inbox.open({ store, retentionMs: Infinity, maxTrackedMessages: null })
    life.defer(() => inbox.close())
    const queue = new VersionQueue({
      inbox,
      latest,
      staleAfterMs,
      saveLatest: (version) => saveAnnouncement(latestFile, version),
      handle: (version, signal) => onVersion({ ...version }, { signal }),
      onRunFailed: (version, error, isLatest) =>
        life.emit({ type: 'run-failed', ...version, error, isLatest }),
      onSkipped: (version, reason) => life.emit({ type: 'skipped', ...version, reason }),
      onFatal: life.fail,
    })
    life.signal.addEventListener('abort', () => void queue.stop())
    life.defer(() => queue.stop())
    const listener = await createListener({
      publisher: peerIdFromString(following),
      addresses,
      signal: life.signal,
      emit: life.emit,
      onAnnouncement: (announcement) => queue.offer(announcement),
    })
    life.defer(listener.stop)
    let started: Promise<void> | undefined
    return {
      stateDir,
      closed: life.closed,
      start: () => (started ??= life.run(async () => listener.connect())),
      stop: life.stop,
      status: () => ({ following, ...listener.status(), versions: queue.status() }),
    }
  })
  if (start) await follower.start()
  return follower
}

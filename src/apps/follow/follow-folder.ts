import { join, resolve } from 'node:path'
import { Inbox } from '@softstate/core'
import { requireDelay, requireFunction, withDefaults } from '@softstate/core/internal'
import { requireWithResolvers } from '../../net/node/base-options.js'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { Lifetime } from '../../runtime/lifetime.js'
import { followStateFolder } from '../../runtime/locations.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { datastoreStore } from '../../stores/datastore/index.js'
import type { Announcement } from '../feed/announcement.js'
import { createNameListener } from '../names/name-follower.js'
import { loadAnnouncement, saveAnnouncement } from '../names/version-file.js'
import { createListener } from './listener.js'
import { chooseSource } from './source.js'
import type { FollowEvent, Follower, FollowOptions } from './types.js'
import { VersionQueue } from './version-queue.js'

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
    stateDir: given,
    peers,
    public: isPublic,
    protocol,
    ...rest
  } = options
  const defaults = { staleAfterMs: 60_000, start: true }
  const { staleAfterMs, start } = withDefaults(defaults, rest)
  requireFunction('onVersion', onVersion)
  requireDelay('staleAfterMs', staleAfterMs)
  if (given === '') throw new InvalidOptionsError((name) => `${name('stateDir')} needs a folder`)
  const source = chooseSource(share, { peers, public: isPublic, protocol })
  const following = `${source.target.name}`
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
    const hearing = {
      signal: life.signal,
      emit: life.emit,
      onAnnouncement: (announcement: Announcement) => queue.offer(announcement),
    }
    const listener = await ('network' in source
      ? createNameListener({ ...hearing, ...source, latest: () => queue.status().latest })
      : createListener({ ...hearing, publisher: source.target.name, addresses: source.addresses }))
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

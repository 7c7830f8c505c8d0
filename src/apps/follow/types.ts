import type { NameLink } from '../../net/names/watch.js'
import type { PeerEvent, PeerProblem } from '../../net/node/membership.js'
import type { NetworkOptions } from '../../net/node/network.js'
import type { FailedEvent, Running, RunOptions } from '../../runtime/lifetime.js'
import type { FolderVersion } from '../names/version-file.js'

/** A name needs `peers` or `public`. An address needs neither. */
export interface FollowOptions extends NetworkOptions, RunOptions<FollowEvent> {
  /**
   * Called for each new version, one at a time and in order. The version counts as handled once
   * this resolves. If it rejects, the next repeat, within about a minute, calls it again. `signal` aborts at a stop,
   * and when a newer version has waited for `staleAfterMs`.
   */
  onVersion(version: FolderVersion, options: { signal: AbortSignal }): unknown
  /** Where handled versions are kept. Default: one for each share, in the user's state folder. */
  stateDir?: string
  /** How long `onVersion` may keep a newer version waiting. Default: a minute. */
  staleAfterMs?: number
}

export interface Follower extends Running {
  status(): FollowStatus
}

export type FollowEvent =
  /** `onVersion` rejected. Only the latest version is tried again. */
  | ({ type: 'run-failed'; error: unknown; isLatest: boolean } & FolderVersion)
  | ({ type: 'skipped'; reason: SkipReason } & FolderVersion)
  /** The share is connected and two repeats did not come, so its connection is made anew. */
  | { type: 'silent'; forMs: number }
  /** The name has no record that can be followed. It is asked for again and again. */
  | { type: 'name-problem'; reason: string }
  | PeerEvent
  | FailedEvent

/** Too many versions waited, or a newer one waited for `staleAfterMs`. */
export type SkipReason = 'full' | 'stale'

export interface FollowStatus extends Omit<NameLink, 'problem'> {
  /** The share's peer id. */
  following: string
  /** The share and DHT servers, as far as they are connected. */
  peers: number
  closedGroup: boolean
  /** Only when it follows through a DHT. */
  naming?: { name: string; problem: string | undefined }
  /** Two repeats in a row have not come. */
  silent: boolean
  /** What is wrong now with the share's address, or a DHT server's. */
  peerProblems: PeerProblem[]
  versions: VersionsStatus
}

export interface VersionsStatus {
  /** The highest version heard, and how far it has got. */
  latest: (FolderVersion & { state: VersionState }) | undefined
  /** Versions in the queue, counting the one being handled. */
  waiting: number
  handled: number
  failedRuns: number
  lastFailure: string | undefined
  duplicates: number
  /** Records of a version below the highest. */
  late: number
  /** Versions given up for a newer one: the queue was full, or a run went stale. */
  skipped: number
}

/** `'unknown'` is a version saved by an earlier run and not yet heard in this one. */
export type VersionState = 'unknown' | 'waiting' | 'handled' | 'failed'

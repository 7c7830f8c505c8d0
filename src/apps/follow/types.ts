import type { PeerEvent, PeerProblem } from '../../net/node/membership.js'
import type { NetworkOptions } from '../../net/node/network.js'
import type { FailedEvent, Running, RunOptions } from '../../runtime/lifetime.js'

/** One state of a shared folder. Numbers rise, and earlier content that returns gets a new one. */
export interface FolderVersion {
  version: number
  /** A CID. */
  root: string
}

export interface FollowOptions extends NetworkOptions, RunOptions<FollowEvent> {
  /**
   * Called for each new version, one at a time and in order. The version counts as handled once
   * this resolves. If it rejects, the share's next repeat calls it again. `signal` aborts at a stop,
   * and when a newer version has waited for `staleAfterMs`.
   */
  onVersion(version: FolderVersion, options: { signal: AbortSignal }): unknown
  /**
   * TCP addresses that end in `/p2p/<peer id>`. For a name they are DHT servers. For an address,
   * unless `public` or `protocol` is given, they are gossipsub relays to listen through as well.
   */
  peers?: readonly string[]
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
  /** Two repeats did not come, so the connections are made anew. */
  | { type: 'silent'; forMs: number }
  /** The name has no record that can be followed. It is asked for again and again. */
  | { type: 'name-problem'; reason: string }
  | PeerEvent
  | FailedEvent

/** Too many versions waited, or a newer one waited for `staleAfterMs`. */
export type SkipReason = 'full' | 'stale'

export interface FollowStatus {
  /** The share's peer id. */
  following: string
  /** The share and the relays, as far as they are connected. */
  peers: number
  /**
   * `'relayed'`: the share is not connected, and its last repeat came through a relay in time.
   * `'dht'`: it is not connected, and DHT servers give its name's record.
   */
  link: 'direct' | 'relayed' | 'dht' | 'none'
  /** Only when it follows through a DHT. */
  naming?: { name: string; problem: string | undefined }
  /** Two repeats in a row have not come. */
  silent: boolean
  lastHeardAtMs: number | undefined
  /** What is wrong now with the share's address, or a relay's. */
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
  /** Announcements of a version below the highest. */
  late: number
  /** Versions given up for a newer one: the queue was full, or a run went stale. */
  skipped: number
}

/** `'unknown'` is a version saved by an earlier run and not yet heard in this one. */
export type VersionState = 'unknown' | 'waiting' | 'handled' | 'failed'

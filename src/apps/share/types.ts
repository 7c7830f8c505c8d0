import type { AuditStatus, HashStatus, RepublisherEvent, RepublisherStatus } from '@softstate/core'
import type { CID } from 'multiformats/cid'
import type { ServingStatus } from '../../content/bitswap/responder.js'
import type { ReachabilityStatus } from '../../net/nat/status.js'
import type { MembershipStatus, PeerEvent } from '../../net/node/membership.js'
import type { NetworkOptions } from '../../net/node/network.js'
import type { FailedEvent, Running, RunOptions } from '../../runtime/lifetime.js'
import type { PortLostEvent } from '../../runtime/ports.js'
import type { NamingStatus } from '../names/own-name.js'

/** With neither `peers` nor `public`, the share starts DHT servers of its own on loopback. */
export interface ShareSettings extends NetworkOptions {
  /** Also share names that start with a dot. */
  hidden?: boolean
  /** Globs of what to leave out. */
  exclude?: readonly string[]
  /** TCP multiaddrs. Port 0 is the last run's. Default: loopback, and all interfaces with `public` or a hub. */
  listen?: readonly string[]
  /** TCP multiaddrs that peers are told instead. */
  announce?: readonly string[]
  /** Which blocks are announced: all, the roots of files and folders, or the root. Default: `'all'`. */
  provide?: 'all' | 'entities' | 'roots'
  /** How long the name's record stays valid once the share has stopped. Default: 30 days. */
  nameLifetimeMs?: number
  /** How republishing is spread over time. Default: `'sweep'`. */
  timing?: 'sweep' | 'jitter'
  /** How often each block is announced. Default: 22 hours, or 40 minutes with jitter. */
  intervalMs?: number
  /** How often to look for changes that the watcher missed. Default: 5 minutes. */
  rescanIntervalMs?: number
  /** How long the folder must be quiet before a change is published. Default: 2 seconds. */
  settleMs?: number
  /** Where identity and progress are kept. Default: one for each path, in the user's state folder. */
  stateDir?: string
}

export interface ShareOptions extends ShareSettings, RunOptions<ShareEvent> {
  /** Awaited once the folder is read, before any peer is dialled. If it rejects, the start fails. */
  beforeJoining?(folder: ShareStatus['folder'], options: { signal: AbortSignal }): unknown
}

export interface Share extends Running {
  status(): ShareStatus
  /** Undefined if the block is not part of the folder. */
  inspect(cid: CID): BlockStatus | undefined
  /** The CID of what is at this path in the folder now. `''` is the folder itself. */
  cidAt(path: string): CID | undefined
  /** How many blocks come due in each equal slice of the next interval. */
  forecast(slices: number): number[]
}

/** A `root` is a CID. */
export type ShareEvent =
  /** The folder is served. */
  | { type: 'ready'; root: string }
  /** A new root is served. */
  | { type: 'changed'; root: string }
  /** A peer has accepted each of the root's blocks. A root that is replaced before then gets none. */
  | { type: 'announced'; root: string; blocks: number }
  /** A DHT server has taken the record that points the name at this root. */
  | { type: 'named'; name: string; root: string; servers: number }
  /** `status().findable` has become true: for a new root, or after a time when it was not. */
  | { type: 'findable'; root: string; sampled: number; found: number }
  /** DHT servers lack sampled hashes, or do not answer. It is repaired, as far as it can be. */
  | ({ type: 'audit-failed' } & AuditStatus)
  /** Sharing goes on, and the work is tried again. */
  | { type: 'fault'; source: ShareFaultSource; reason: string }
  | PortLostEvent
  /** After `ready`, and whenever the verdict or the addresses change. */
  | ({ type: 'reachability' } & ReachabilityStatus)
  | Extract<RepublisherEvent, { type: 'overloaded' }>
  | SelectionEvent
  | PeerEvent
  | FailedEvent

/** What the user may not expect to be shared, or to be left out. */
export type SelectionEvent =
  | { type: 'skipped'; path: string; reason: string }
  /** A link is never followed, but its text shows a path outside the folder. */
  | { type: 'outside-link'; path: string; target: string }
  /** A link leads to something hidden or excluded, so for a reader it leads nowhere. */
  | { type: 'dangling-link'; path: string; target: string }
  | { type: 'unused-exclude'; glob: string }

type ShareFaultSource =
  | 'folder'
  | 'delay'
  | 'index'
  | 'watcher'
  | 'feed'
  | 'name'
  | Extract<RepublisherEvent, { type: 'fault' }>['source']

export interface ShareStatus extends MembershipStatus {
  /** The folder is served, a DHT server is in reach, every block has a live record, the audited ones were found, and the share is reachable. */
  findable: boolean
  reachability: ReachabilityStatus
  /** `/ipns/<name>` leads to the newest root. */
  name: string
  naming: NamingStatus
  provide: NonNullable<ShareSettings['provide']>
  /** `root` is undefined until the folder is read, and while it cannot be. */
  folder: { path: string; root: string | undefined; files: number; bytes: number; blocks: number }
  /** What should be shared and cannot be, with the first hundred of them. */
  leftOut: { count: number; entries: ReadonlyArray<{ path: string; reason: string }> }
  /** A path and its fault, while a passing fault keeps the root behind the disk. */
  delayedBy: string | undefined
  /** Why the folder cannot be read, while it cannot. */
  goneBecause: string | undefined
  /** The reading that is under way, if any. */
  scan: { files: number; hashedFiles: number; hashedBytes: number } | undefined
  /** From the `ready` event on. */
  ready: boolean
  /** From a new root until its `announced` event. */
  announcing: boolean
  network: 'embedded' | 'private' | 'public'
  protocol: string
  /** The servers through which others can join the same DHT. */
  entryPeers: string[]
  /** Nothing beyond this machine was named, so nothing beyond it is dialled. */
  confined: boolean
  peerId: string
  /** Those that are good from farthest away come first. */
  addresses: string[]
  /** Connected peers of any kind. */
  peers: number
  republisher: RepublisherStatus
  serving: ServingStatus
  feed: { version: number | undefined; followers: number }
}

/** It has only `file` until the block is scheduled. */
export interface BlockStatus extends Partial<HashStatus> {
  /** The path, inside the folder, that the block belongs to. */
  file: string
  /** `provide` leaves it unannounced. */
  servedOnly?: true
}

import type { AuditStatus, HashStatus, RepublisherEvent, RepublisherStatus } from '@softstate/core'
import type { ServingStatus } from '../../content/bitswap/responder.js'
import type { ReachabilityStatus } from '../../net/nat/status.js'
import type { MembershipStatus, PeerEvent } from '../../net/node/membership.js'
import type { NetworkOptions } from '../../net/node/network.js'
import type { AccessOptions, GroupClosedEvent } from '../../runtime/group-key.js'
import type { FailedEvent, Running } from '../../runtime/lifetime.js'
import type { PortLostEvent } from '../../runtime/ports.js'

export interface HolderSettings extends NetworkOptions, AccessOptions {
  /** TCP multiaddrs. Port 0 is the last run's. Default: loopback, and all interfaces with `public` or a hub. */
  listen?: readonly string[]
  /** TCP multiaddrs that peers are told instead. */
  announce?: readonly string[]
  /** Where identity and progress are kept. Default: one for each path, in the user's state folder. */
  stateDir?: string
}

export interface RunningHolder<Status extends HolderStatus> extends Running {
  status(): Status
  /** How many blocks come due in each equal slice of the next interval. */
  forecast(slices: number): number[]
}

/** A `root` is a CID. */
export type HolderEvent =
  /** A peer has accepted each of the root's blocks. A root that is replaced before then gets none. */
  | { type: 'announced'; root: string; blocks: number }
  /** `status().findable` has become true: for a new root, or after a time when it was not. */
  | { type: 'findable'; root: string; sampled: number; found: number }
  /** DHT servers lack sampled hashes, or do not answer. It is repaired, as far as it can be. */
  | ({ type: 'audit-failed' } & AuditStatus)
  /** A DHT server answers, and does not keep the records. They are sent again. */
  | { type: 'records-refused'; peerId: string }
  /** Serving goes on, and the work is tried again. */
  | {
      type: 'fault'
      source: Extract<RepublisherEvent, { type: 'fault' }>['source']
      reason: string
    }
  /** After `ready`, and whenever the verdict or the addresses change. */
  | ({ type: 'reachability' } & ReachabilityStatus)
  | Extract<RepublisherEvent, { type: 'overloaded' }>
  | GroupClosedEvent
  | PortLostEvent
  | PeerEvent
  | FailedEvent

export interface HolderStatus extends MembershipStatus {
  /** A root is served, a DHT server is in reach, every block has a live record, the audited ones were found, and the node is reachable. */
  findable: boolean
  reachability: ReachabilityStatus
  /** From the `ready` event on. */
  ready: boolean
  /** From a new root until its `announced` event. */
  announcing: boolean
  network: 'embedded' | 'private' | 'public'
  protocol: string
  /** Whether it talks only to its group. `entryPeers` and `addresses` then end in the secret. */
  closedGroup: boolean
  /** The servers through which others can join the same DHT. */
  entryPeers: string[]
  /** Nothing beyond this machine was named, so nothing beyond it is dialled. */
  confined: boolean
  /** A named peer is of no use, and no other DHT server is connected. */
  cutOff: boolean
  /** While records wait: the peer id of a connected DHT server that does not keep them. */
  refusedBy: string | undefined
  peerId: string
  /** Those that are good from farthest away come first. */
  addresses: string[]
  /** Connected peers of any kind. */
  peers: number
  republisher: RepublisherStatus
  serving: ServingStatus
}

/** The folder of a holder that has one. */
export interface FolderStatus {
  path: string
  root: string | undefined
  files: number
  bytes: number
  blocks: number
}

/** It has only `file` until the block is scheduled. */
export interface BlockStatus extends Partial<HashStatus> {
  /** The path, inside the folder, that the block belongs to. */
  file: string
  /** `provide` leaves it unannounced. */
  servedOnly?: true
}

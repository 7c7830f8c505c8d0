import type { HubRelay, HubLimits as RelayLimits } from '../../net/nat/hub-relay.js'
import type { AccessOptions, GroupClosedEvent } from '../../runtime/group-key.js'
import type { FailedEvent, Running, RunOptions } from '../../runtime/lifetime.js'
import type { PortLostEvent } from '../../runtime/ports.js'
import type { StorageLimits } from './limits.js'

/** What strangers may ask of a hub. */
export interface HubLimits extends StorageLimits, RelayLimits {
  /** Open connections. Default: 300, or half of what `ulimit -n` allows if that is less. */
  connections: number
  /** How many of them one IP address may open. Default: 64. */
  connectionsPerHost: number
}

export interface HubOptions extends AccessOptions, RunOptions<HubEvent> {
  /** Another hub's secret, or its address with it, to serve the same group. It is stored. */
  secret?: string
  /** TCP multiaddrs. Port 0 is the last run's. Default: loopback. */
  listen?: readonly string[]
  /** TCP multiaddrs that peers are told instead. */
  announce?: readonly string[]
  /** The DHT that it serves. Default: `/ipfs/lan/kad/1.0.0`, as for `peers` elsewhere. */
  protocol?: string
  limits?: Partial<HubLimits>
  /** Where identity and records are kept. Default: `hub` in the user's state folder. */
  stateDir?: string
}

export interface Hub extends Running {
  status(): HubStatus
}

export interface Refusal {
  limit: keyof StorageLimits
  /** The IP address, or IPv6 network, that sent the record. */
  host: string
  atMs: number
}

export type HubEvent =
  | { type: 'ready'; addresses: string[] }
  /** A record was not stored. At most once in ten minutes for each limit. */
  | ({ type: 'refused' } & Refusal)
  | GroupClosedEvent
  | PortLostEvent
  | FailedEvent

/** What one IP address, or IPv6 network, has of all that is limited for each. */
export interface HostUse {
  host: string
  /** The ids of those that are connected. */
  peers: string[]
  connections: number
  records: number
  providers: number
  names: number
  reservations: number
}

export interface HubStatus {
  /** From the `ready` event on. */
  ready: boolean
  peerId: string
  /** Those that are good from farthest away come first. A closed hub's end in the secret. */
  addresses: string[]
  /** How far the first of them is good. */
  scope: 'internet' | 'lan' | 'loopback'
  protocol: string
  /** Whether only those who have the secret are admitted. */
  closedGroup: boolean
  /** Connections that were refused for want of it, since the start. */
  peersRefused: number
  /** The IP address, or IPv6 network, that the last of them came from. */
  lastRefusedHost: string | undefined
  /** Connected peers. */
  peers: number
  /** A peer behind NAT has two. */
  connections: number
  /** The IP addresses, or IPv6 networks, that have `connectionsPerHost` of them. */
  fullHosts: string[]
  /** The hundred that are nearest to a limit, the nearest first. */
  hosts: HostUse[]
  /** Provider records held. Expired ones count until the hourly sweep. */
  records: number
  providers: number
  names: number
  /** Provider records, new or renewed, since the start. */
  recordsAccepted: number
  /** Provider and name records that were past a limit, since the start. */
  recordsRefused: number
  lastRefusal: Refusal | undefined
  relay: ReturnType<HubRelay['status']>
  limits: HubLimits
}

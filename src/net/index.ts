export { kademliaPosition } from './dht/keyspace.js'
export {
  type KademliaNetwork,
  type KademliaNetworkOptions,
  kademliaNetwork,
} from './dht/network.js'
export { closedGroup, type Group, type GroupEvents, NotAMemberError } from './group.js'
export { type ConnectTarget, NoDirectPathError } from './nat/connect.js'
export { type HubLimits, type HubRelay, hubRelay, isHub } from './nat/hub-relay.js'
export {
  type Reachability,
  type ReachabilityEvents,
  type ReachabilityInit,
  reachability,
} from './nat/reachability.js'
export type {
  ReachabilityCause,
  ReachabilityKind,
  ReachabilityProblem,
  ReachabilityStatus,
} from './nat/status.js'
export {
  type AnnouncingBlockstore,
  type AnnouncingBlockstoreOptions,
  announcingBlockstore,
} from './plugins/blockstore/announcing-blockstore.js'
export {
  type InboxSubscription,
  type InboxSubscriptionInit,
  subscribeWithInbox,
} from './plugins/gossipsub.js'
export type { SweepInit, SweepingDHTInit } from './plugins/sweeping-dht/settings.js'
export type { Sweep, SweepEvents, SweepStatus } from './plugins/sweeping-dht/sweep-api.js'
export { type SweepingDHT, sweepingDHT } from './plugins/sweeping-dht/sweeping-dht.js'
export { type DatastoreProgressOptions, datastoreProgress } from './provider/datastore-progress.js'

export {
  type AnnouncingBlockstore,
  type AnnouncingBlockstoreOptions,
  announcingBlockstore,
} from './blockstore/announcing-blockstore.js'
export {
  type InboxSubscription,
  type InboxSubscriptionInit,
  subscribeWithInbox,
} from './gossipsub.js'
export { kademliaPosition } from './kademlia/keyspace.js'
export {
  type KademliaNetwork,
  type KademliaNetworkOptions,
  kademliaNetwork,
} from './kademlia/network.js'
export { type DatastoreProgressOptions, datastoreProgress } from './provider/datastore-progress.js'
export { type ConnectTarget, NoDirectPathError } from './reachability/connect.js'
export { type HubLimits, type HubRelay, hubRelay, isHub } from './reachability/hub.js'
export {
  type Reachability,
  type ReachabilityEvents,
  type ReachabilityInit,
  reachability,
} from './reachability/reachability.js'
export type {
  ReachabilityCause,
  ReachabilityKind,
  ReachabilityProblem,
  ReachabilityStatus,
} from './reachability/status.js'
export type { SweepInit, SweepingDHTInit } from './sweeping-dht/settings.js'
export type { Sweep, SweepEvents, SweepStatus } from './sweeping-dht/sweep-api.js'
export { type SweepingDHT, sweepingDHT } from './sweeping-dht/sweeping-dht.js'

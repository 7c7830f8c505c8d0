export { type DatastoreProgressOptions, datastoreProgress } from './datastore-progress.js'
export {
  type InboxSubscription,
  type InboxSubscriptionInit,
  subscribeWithInbox,
} from './gossipsub.js'
export {
  type KademliaNetwork,
  type KademliaNetworkOptions,
  kademliaNetwork,
} from './kademlia-network.js'
export { kademliaPosition } from './keyspace.js'
export {
  type AnnouncingBlockstore,
  type AnnouncingBlockstoreOptions,
  announcingBlockstore,
} from './service/announcing-blockstore.js'
export type { SweepInit, SweepingDHTInit } from './service/settings.js'
export type { Sweep, SweepEvents } from './service/sweep.js'
export { type SweepingDHT, sweepingDHT } from './service/sweeping-dht.js'

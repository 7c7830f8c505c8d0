// What the `softstate` package builds on besides the public names. It may change in any release.
export { type Deadline, timeoutError, withDeadline } from './common/deadline.js'
export { GroupedWrites } from './common/grouped-writes.js'
export * from './common/options.js'
export { MemoryLedger } from './inbox/memory-ledger.js'
export { encodeNamespace, refuseUnknownOptions } from './inbox/namespace.js'
export { type Claim, type Ledger, type LedgerContext, MAX_ID_LENGTH } from './inbox/seen-store.js'
export {
  StoreDamagedError,
  StoreFailedError,
  StoreInUseError,
  StoreVersionError,
} from './inbox/store-errors.js'
export { KeySet } from './keys/key-set.js'
export { distanceBetween, type Keyspace, POSITION_BITS } from './keyspace/keyspace.js'
export type { PlacedPeer } from './keyspace/peer-trie.js'
export { RegionMap } from './keyspace/region-map.js'
export type { TimingOptions } from './schedule/timing.js'

// What the `softstate` package builds on besides the public names. It may change in any release.
export { type Deadline, timeoutError, withDeadline } from './common/deadline.js'
export { GroupedWrites } from './common/grouped-writes.js'
export * from './common/options.js'
export { defaultMemoryLimit } from './dedup/memory-limit.js'
export { NO_CAP, SeenSet } from './dedup/seen-set.js'
export { parseKeptResult } from './inbox/kept-results.js'
export { MemoryStore } from './inbox/memory-store.js'
export { encodeNamespace } from './inbox/namespace.js'
export { readStoreSettings } from './inbox/settings.js'
export {
  StoreDamagedError,
  StoreFailedError,
  StoreInUseError,
  StoreVersionError,
} from './inbox/store-errors.js'
export { KeySet } from './keys/key-set.js'
export { MAX_KEY_LENGTH as MAX_ID_LENGTH } from './keys/shape.js'
export { distanceBetween, type Keyspace, POSITION_BITS } from './keyspace/keyspace.js'
export type { PlacedPeer } from './keyspace/peer-trie.js'
export { RegionMap } from './keyspace/region-map.js'
export type { TimingOptions } from './schedule/timing.js'

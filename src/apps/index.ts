export type { FetchProgress } from '../files/sync/progress.js'
export { followFolder } from './follow/follow-folder.js'
export type {
  FollowEvent,
  Follower,
  FollowOptions,
  FollowStatus,
} from './follow/types.js'
export { startGateway } from './gateway/start-gateway.js'
export type { Gateway, GatewayEvent, GatewayOptions, GatewayStatus } from './gateway/types.js'
export { getContent } from './get/get-content.js'
export type { GetEvent, GetOptions, GetResult } from './get/types.js'
export type { BlockStatus } from './holder/types.js'
export { mirrorFolder } from './mirror/mirror-folder.js'
export { mirrorOnce, previewMirror } from './mirror/mirror-once.js'
export type {
  Mirror,
  MirrorEvent,
  MirrorOnceEvent,
  MirrorOnceOptions,
  MirrorOnceResult,
  MirrorOptions,
  MirrorPreview,
  MirrorStatus,
} from './mirror/types.js'
export type { FolderVersion } from './names/version-file.js'
export { listContent, readContent } from './read/read-content.js'
export type { ListedEntry, ReadEvent, ReadOptions, ReadRangeOptions } from './read/types.js'
export { previewShare, shareFolder } from './share/share-folder.js'
export type { Share, ShareEvent, ShareOptions, ShareStatus } from './share/types.js'

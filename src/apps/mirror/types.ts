import type { CID } from 'multiformats/cid'
import type { HolderDroppedEvent } from '../../content/fetch/fetcher.js'
import type { Modes } from '../../content/unixfs/modes.js'
import type {
  CopyResult,
  FetchProgress,
  HeldBackEvent,
  Missing,
} from '../../files/sync/progress.js'
import type { ProgressEvent } from '../../files/sync/time-limit.js'
import type { CallOptions, RunOptions } from '../../runtime/lifetime.js'
import type {
  BlockStatus,
  FolderStatus,
  HolderEvent,
  HolderSettings,
  HolderStatus,
  RunningHolder,
} from '../holder/types.js'
import type { KeptNameEvent, SourceStatus } from '../names/kept-name.js'

/** It needs `peers` or `public`, unless the target is a share's address. */
export interface MirrorSettings extends HolderSettings {
  /** Let a version with no files replace one that has some. */
  allowEmpty?: boolean
  /** Apply "executable" and "owner only", only the first, or neither. Default: `'all'`. */
  modes?: Modes
  /**
   * Take over a folder that has files. What differs from the version is set aside. It also
   * lets another name, or another path of it, replace the files of a mirror's folder.
   */
  adopt?: boolean
  /**
   * Globs of paths in the folder that are neither changed nor served. The state remembers them: an
   * omitted list is the stored one, a given one replaces it, and `[]` clears it.
   */
  ignore?: readonly string[]
  /**
   * Called once for each version, when all of it is in the folder `path`, which stays as it is until
   * the call ends. It counts, across restarts, once it resolves. If it rejects, it is called again later.
   */
  onVersion?: OnVersion
  /** Names what `onVersion` does. If this or `modes` changes, it is due for the version in place too. */
  onVersionId?: string
  /**
   * How long `onVersion` waits for a file that is busy at the origin. In a running mirror, also how long
   * it may keep a newer version waiting before its signal aborts. Default: ten minutes.
   */
  staleAfterMs?: number
}

export type OnVersion = (
  version: { root: string; path: string },
  options: { signal: AbortSignal },
) => unknown

export interface MirrorOnceOptions extends MirrorSettings, CallOptions<MirrorOnceEvent> {
  /** How long to go on while no wanted block comes, or no record of the name. Default: a minute. */
  timeoutMs?: number
}

export type MirrorOnceEvent = MirrorEvent | ProgressEvent

export interface MirrorOnceResult extends CopyResult {
  /** `onVersion` was due, and was called. */
  ran: boolean
}

export interface MirrorPreview {
  root: string
  /** Only what the mirror itself has placed is replaced or removed. `mode` keeps the content. */
  changes: Array<{
    action: 'set-aside' | 'add' | 'replace' | 'remove' | 'mode'
    path: string
    /** For `mode`, in octal, such as `644`. */
    oldMode?: string
    newMode?: string
  }>
}

export interface BusyWaitStatus {
  /** The busy files that the run waits for. `paths` are the first ten. */
  count: number
  paths: string[]
  /** After this long, it runs without them. */
  leftMs: number
}

export interface RunStatus {
  /** For the version in place. It is `waiting` while none is whole, and stays `failed` through retries. */
  state: 'waiting' | 'running' | 'failed' | 'done'
  problem: string | undefined
  /** While it is due, and waits for busy files. */
  waitsFor: BusyWaitStatus | undefined
  /** In this run. */
  failedRuns: number
}

export interface MirrorOptions extends MirrorSettings, RunOptions<MirrorEvent> {}

export interface Mirror extends RunningHolder<MirrorStatus> {
  /** Undefined if the block is not held. `file` is known only for a file's data. */
  inspect(cid: CID): Partial<BlockStatus> | undefined
  /** The CID of what the version in place has at this path in the folder. `''` is all that is mirrored. */
  cidAt(path: string): CID | undefined
}

export type MirrorEvent =
  /** What the folder holds is served. `root` is the newest that is known, if any is. */
  | { type: 'ready'; root: string | undefined }
  | { type: 'fetching'; root: string }
  /** That version is in place: once for each, and once after a restart. */
  | { type: 'mirrored'; root: string }
  /** Local changes were undone, and the folder holds that version again. */
  | { type: 'restored'; root: string }
  /** That version has no files, and the folder is left as it is. */
  | { type: 'empty-refused'; root: string }
  /** No holder has sent a block for half a minute. The mirror goes on asking. */
  | { type: 'stalled'; root: string; missing: Missing }
  /** Something of the user's was at `path` in the folder, and is now at the absolute path `to`. */
  | { type: 'set-aside'; path: string; to: string }
  /** That version cannot be put in place. Unless its content is at fault, it is tried again. */
  | { type: 'update-failed'; root: string; reason: string }
  /** What was set aside is still inside the folder. The move is tried again. */
  | { type: 'fault'; source: 'set-aside'; reason: string }
  /** `onVersion` has gone well for that version. */
  | { type: 'ran'; root: string }
  /** It is due for that version, and waits for busy files. It is said again when those change. */
  | ({ type: 'run-waiting'; root: string } & BusyWaitStatus)
  /** It went well for that version before this start, and is not called again. */
  | { type: 'run-skipped'; root: string }
  /** That version has `count` paths that are ignored, and so left out. `paths` are the first ten. */
  | { type: 'ignored'; root: string; count: number; paths: string[] }
  /** It is called again after `retryInMs`, unless a newer version is in place by then. */
  | { type: 'run-failed'; root: string; error: unknown; retryInMs: number }
  | KeptNameEvent
  | HeldBackEvent
  | HolderDroppedEvent
  | HolderEvent

/** It was at `path` in the folder, and is at the absolute path `to`. */
export interface SetAsideFile {
  path: string
  to: string
}

export interface UpdateStatus {
  state: 'starting' | 'resolving' | 'fetching' | 'in-step' | 'empty-refused' | 'failed'
  /** The newest root that is known. */
  latest: string | undefined
  /** While it is `fetching`. */
  progress: FetchProgress | undefined
  /** While no holder sends what is wanted. */
  missing: Missing | undefined
  /** What the version in place lacks. Each keeps its last whole state, or is left out. */
  heldBack: Missing | undefined
  /** The newest hundred, of any run, newest first. */
  setAsideFiles: SetAsideFile[]
  /** Why it `failed`, or why a provider of what is missing cannot be reached. */
  problem: string | undefined
  /** Undefined without `onVersion`. */
  run: RunStatus | undefined
  /** In this run. */
  versionsMirrored: number
  setAside: number
  fetchedBlocks: number
  fetchedBytes: number
}

export interface MirrorStatus extends HolderStatus, SourceStatus {
  /** `root` is the version that is in place. `blocks` are those held, of any version. */
  folder: FolderStatus
  update: UpdateStatus
}

import type { CID } from 'multiformats/cid'
import type { Modes } from '../../content/unixfs/modes.js'
import type { RunOptions } from '../../runtime/lifetime.js'
import type {
  BlockStatus,
  FolderStatus,
  HolderEvent,
  HolderSettings,
  HolderStatus,
  RunningHolder,
} from '../holder/types.js'
import type { OwnNameEvent, OwnNameStatus } from '../names/own-name.js'

/** With neither `peers` nor `public`, the share starts DHT servers of its own on loopback. */
export interface ShareSettings extends HolderSettings {
  /** Also share names that start with a dot. */
  hidden?: boolean
  /** Globs of the hidden names to share. */
  include?: readonly string[]
  /** Globs of what to leave out. */
  exclude?: readonly string[]
  /** Record which entries are executable or owner-only, only the first, or neither. Default: `'all'`. */
  modes?: Modes
  /** Let a folder with no files replace a version that had files. */
  allowEmpty?: boolean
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
}

export interface ShareOptions extends ShareSettings, RunOptions<ShareEvent> {
  /** Awaited once the folder is read, before any peer is dialled. If it rejects, the start fails. */
  beforeJoining?(folder: FolderStatus, options: { signal: AbortSignal }): unknown
}

export interface Share extends RunningHolder<ShareStatus> {
  /** Undefined if the block is not part of the folder. */
  inspect(cid: CID): BlockStatus | undefined
  /** The CID of what is at this path in the folder now. `''` is the folder itself. */
  cidAt(path: string): CID | undefined
  /** Why what is at this path, if anything is, is not served. */
  whyLeftOut(path: string): string | undefined
}

/** A `root` is a CID. */
export type ShareEvent =
  /** The folder is served. If it is empty or unmounted instead, `root` is the last run's. */
  | { type: 'ready'; root: string }
  /** A new root is served. */
  | { type: 'changed'; root: string }
  /** Sharing goes on, and the work is tried again. */
  | { type: 'fault'; source: 'folder' | 'delay' | 'index' | 'listings' | 'watcher'; reason: string }
  /** It was shared, and cannot be read. The root has it as it was, so mirrors keep their copies. */
  | { type: 'unreadable'; path: string; reason: string }
  /** The file does not rest, or is overwritten before readers can fetch it. */
  | { type: 'busy'; path: string }
  | SelectionEvent
  | OwnNameEvent
  | HolderEvent

/** What the user may not expect to be shared, or to be left out. */
export type SelectionEvent =
  | { type: 'skipped'; path: string; reason: string }
  /** A link is never followed, but its text shows a path outside the folder. */
  | { type: 'outside-link'; path: string; target: string }
  /** A link leads to something hidden or excluded, so for a reader it leads nowhere. */
  | { type: 'dangling-link'; path: string; target: string }
  | { type: 'unused-exclude'; glob: string }
  | { type: 'unused-include'; glob: string }
  /** What is left out only for its dot: the first path of each name, up to a hundred names. */
  | { type: 'hidden'; paths: string[] }
  /** Only its owner may read any of the files, and so it will be with their copies. */
  | { type: 'owner-only' }

export interface ShareStatus extends HolderStatus, OwnNameStatus {
  provide: NonNullable<ShareSettings['provide']>
  /** `root` is undefined until the folder is read, and while it cannot be. */
  folder: FolderStatus
  /** What should be shared and cannot be, with the first hundred of them. */
  leftOut: { count: number; entries: ReadonlyArray<{ path: string; reason: string }> }
  /** What was shared and cannot be read, likewise. The root has it as it was. */
  unreadable: ShareStatus['leftOut']
  /** The files that do not rest, or were overwritten before readers could fetch them in the last two minutes. */
  busy: string[]
  /** A path and its fault, while a passing fault keeps the root behind the disk. */
  delayedBy: string | undefined
  /** Why the folder cannot be read, while it cannot. */
  goneBecause: string | undefined
  /** The reading that is under way, if any. */
  scan: { files: number; hashedFiles: number; hashedBytes: number; begunBytes: number } | undefined
}

import type { CID } from 'multiformats/cid'
import type { ScanProgress } from '../../files/scan/scanner.js'
import type { SelectionSettings } from '../../files/scan/selection.js'
import type { Entries } from '../../files/scan/served-version.js'
import type { FolderEvent } from '../../files/scan/shared-folder.js'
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
export interface ShareSettings extends HolderSettings, SelectionSettings {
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
  | FolderEvent
  | OwnNameEvent
  | HolderEvent

export interface ShareStatus extends HolderStatus, OwnNameStatus {
  provide: NonNullable<ShareSettings['provide']>
  /** `root` is undefined until the folder is read, and while it cannot be. */
  folder: FolderStatus
  /** What should be shared and cannot be, with the first hundred of them. */
  leftOut: Entries
  /** What was shared and cannot be read, likewise. The root has it as it was. */
  unreadable: Entries
  /** The files that do not rest, or were overwritten before readers could fetch them in the last two minutes. */
  busy: string[]
  /** A path and its fault, while a passing fault keeps the root behind the disk. */
  delayedBy: string | undefined
  /** Why the folder cannot be read, while it cannot. */
  goneBecause: string | undefined
  /** The reading that is under way, if any. */
  scan: Omit<ScanProgress, 'isScanning'> | undefined
}

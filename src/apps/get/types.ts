import type { HolderDroppedEvent } from '../../content/fetch/fetcher.js'
import type { Modes } from '../../content/unixfs/modes.js'
import type { CopyResult, HeldBackEvent } from '../../files/sync/progress.js'
import type { ReadingEvent } from '../../files/sync/reading-node.js'
import type { ProgressEvent } from '../../files/sync/time-limit.js'
import type { NetworkOptions } from '../../net/node/network.js'
import type { CallOptions, FailedEvent } from '../../runtime/lifetime.js'

/** It needs `peers` or `public`, unless the target is a share's address. */
export interface GetOptions extends NetworkOptions, CallOptions<GetEvent> {
  /**
   * Gets a folder's entries, or the one file. It is made if need be. By default the content goes
   * into the working directory, under the last name of the path, or else the CID or the name.
   */
  dir?: string
  /** Apply "executable" and "owner only", only the first, or neither. Default: `'all'`. */
  modes?: Modes
  /** How long to go on while no wanted block comes. Default: a minute. */
  timeoutMs?: number
}

export type GetEvent =
  /** The root that is being fetched. A name can move on to a newer one. */
  | { type: 'fetching'; root: string }
  | ProgressEvent
  | ReadingEvent
  | HeldBackEvent
  | HolderDroppedEvent
  | FailedEvent

export type GetResult = CopyResult

import type { Modes } from '../../content/unixfs/modes.js'
import type { HolderDroppedEvent } from '../../files/sync/folder-copy.js'
import type { FetchProgress, HeldBackEvent } from '../../files/sync/progress.js'
import type { PeerEvent } from '../../net/node/membership.js'
import type { NetworkOptions } from '../../net/node/network.js'
import type { FailedEvent } from '../../runtime/lifetime.js'

/** It needs `peers` or `public`, unless the target is a share's address. */
export interface GetOptions extends NetworkOptions {
  /**
   * Gets a folder's entries, or the one file. It is made if need be. By default the content goes
   * into the working directory, under the last name of the path, or else the CID or the name.
   */
  dir?: string
  /** Apply "executable" and "owner only", only the first, or neither. Default: `'all'`. */
  modes?: Modes
  /** How long to go on while no wanted block comes. Default: a minute. */
  timeoutMs?: number
  /** Stops it. What is fetched stays, for the next call. */
  signal?: AbortSignal
  /** An error that it throws ends the download. */
  onEvent?(event: GetEvent): void
}

export type GetEvent =
  /** The root that is being fetched. A name can move on to a newer one. */
  | { type: 'fetching'; root: string }
  /** Five times a second. */
  | ({ type: 'progress' } & FetchProgress)
  /** The name has no record yet. It is looked up again until the timeout. */
  | { type: 'name-not-found'; reason: string }
  | HeldBackEvent
  | HolderDroppedEvent
  | PeerEvent
  | FailedEvent

export interface GetResult {
  root: string
  /** The folder or the file, as an absolute path. */
  path: string
  /** Of all the content, with what was there already. Symbolic links count as files. */
  files: number
  bytes: number
  /** What came from the network in this call. */
  fetchedBlocks: number
  fetchedBytes: number
}

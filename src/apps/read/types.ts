import type { HolderDroppedEvent } from '../../content/fetch/fetcher.js'
import type { ReadingEvent } from '../../files/sync/reading-node.js'
import type { NetworkOptions } from '../../net/node/network.js'
import type { CallOptions, FailedEvent } from '../../runtime/lifetime.js'

/** It needs `peers` or `public`, unless the target is a share's address. */
export interface ReadOptions extends NetworkOptions, CallOptions<ReadEvent> {
  /** How long to wait for a block, or for a record of the name. Default: a minute. */
  timeoutMs?: number
}

export interface ReadRangeOptions extends ReadOptions {
  /**
   * As in HTTP: both ends are included, and an `end` past the file's means the file's. `last` is a
   * number of bytes at the end.
   */
  range?: { start: number; end?: number } | { last: number }
}

export type ReadEvent = ReadingEvent | HolderDroppedEvent | FailedEvent

export interface ListedEntry {
  /** As the content has it, so it may hold any character. */
  name: string
  kind: 'file' | 'directory' | 'symlink'
  /** Of a file, in bytes. */
  size?: number
  /** Of a symbolic link. */
  target?: string
  cid: string
}

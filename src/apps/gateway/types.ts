import type { HolderDroppedEvent } from '../../content/fetch/fetcher.js'
import type { RunOptions } from '../../runtime/lifetime.js'
import type { HolderEvent, HolderSettings, HolderStatus, RunningHolder } from '../holder/types.js'
import type { KeptNameEvent, SourceStatus } from '../names/kept-name.js'

/** It needs `peers` or `public`, unless the target is a share's address. */
export interface GatewaySettings extends HolderSettings {
  /** `host:port`, or a port on loopback. Default: a free port on loopback. */
  http?: string | number
  /** Names that a request's `Host` may have besides loopback's, such as a proxy's. */
  allowHosts?: readonly string[]
  /** The most that the cache takes on disk. Default: 10 GB. */
  cacheBytes?: number
  /** How long a request waits for a version, or for a block that nobody sends. Default: 20 s. */
  timeoutMs?: number
}

export interface GatewayOptions extends GatewaySettings, RunOptions<GatewayEvent> {}

export interface Gateway extends RunningHolder<GatewayStatus> {
  /** Such as `http://127.0.0.1:8080/`. */
  readonly url: string
}

export type GatewayEvent =
  /** Requests are taken. `root` is the version that is served, if any is known. */
  | { type: 'ready'; url: string; root: string | undefined }
  /** Requests are answered from this version from now on. */
  | { type: 'serving'; root: string }
  /** The folders of that newer version cannot be had, so an earlier one is served. Once for each. */
  | { type: 'behind'; root: string }
  /** That version has nothing at the target's path that may be served, so every request gets 404. */
  | { type: 'path-missing'; root: string; path: string }
  /** Blocks cannot be cached, and are passed on all the same. Once for each outage. */
  | { type: 'cache-failed'; reason: string }
  | KeptNameEvent
  | HolderDroppedEvent
  | HolderEvent

/** Counts run from the start. */
export interface RequestCounts {
  /** Requests that were answered without a block from the network. */
  hits: number
  misses: number
  /** Requests that ended in a status of 500 or more, or were reset. */
  failed: number
  /** Of bodies. */
  sentBytes: number
  /** Those of them that did not have to be fetched for the request. */
  savedBytes: number
}

export interface GatewayStatus extends HolderStatus, SourceStatus {
  url: string
  /** The version that is served. */
  root: string | undefined
  /** A newer one, which is served once its folders have come. */
  pendingRoot: string | undefined
  /** The target's path, while the served version has nothing there that may be served. */
  missingPath: string | undefined
  requests: RequestCounts
  /** Why a request failed, if one did in the last minute. */
  problem: string | undefined
  fetchedBytes: number
  /** `blocks` are those of any version. `problem` says why the last could not be written. */
  cache: { bytes: number; mostBytes: number; blocks: number; problem: string | undefined }
}

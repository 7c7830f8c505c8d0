import type { HashStatus, RepublisherStatus } from '@softstate/core'

/** What `/status.json` holds. Over the wire, an undefined field is absent and Infinity is null. */
export type Report = ShareReport | FollowReport
export type ShareReport = InstanceReport & ShareState & { verdict: Verdict }
export type FollowReport = InstanceReport & FollowState & { verdict: Verdict }

export interface Verdict {
  level: 'good' | 'waiting' | 'bad'
  headline: string
  detail: string
}

export interface InstanceReport {
  url: string
  stateDir: string
  nowMs: number
  uptimeMs: number
  history: HistoryReport
  process: {
    pid: number
    rssBytes: number
    heapUsedBytes: number
    externalBytes: number
    handles: number
    timers: number
  }
}

/** Counts in equal slices of time, oldest first. The last slice is still filling. */
export interface HistoryReport {
  sliceMs: number
  succeeded: number[]
  failed: number[]
}

export interface ShareState {
  command: 'share'
  folder: { path: string; root: string | undefined; files: number; bytes: number }
  network: 'embedded' | 'private' | 'public'
  peerId: string
  addresses: string[]
  peers: number
  republisher: RepublisherStatus
  forecast: number[]
  feed: { version: number | undefined; followers: number }
}

export interface FollowState {
  command: 'follow'
  following: string
  /** The followed peer and the relays, as far as they are connected. */
  peers: number
  /** Two repeats in a row have not come. */
  silent: boolean
  lastHeardAtMs: number | undefined
  versions: VersionsStatus
}

export interface VersionsStatus {
  /** The highest version heard, and how far it has got. */
  latest: { version: number; root: string; state: VersionState } | undefined
  /** Versions in the queue, counting the one being handled. */
  waiting: number
  handled: number
  failedRuns: number
  lastFailure: string | undefined
  duplicates: number
  /** Announcements of a version below the highest. */
  late: number
  /** Versions given up for a newer one: the queue was full, or a run went stale. */
  skipped: number
  forgottenEarly: number
}

/** `'unknown'` is a version saved by an earlier run and not yet heard in this one. */
export type VersionState = 'unknown' | 'waiting' | 'handled' | 'failed'

/** What `/cid/<cid>` holds. */
export interface CidReport extends Partial<HashStatus> {
  cid: string
  held: boolean
  file?: string | undefined
  summary: string
}

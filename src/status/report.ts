import type { CID } from 'multiformats/cid'
import type { BlockStatus, FollowStatus, ShareStatus } from '../folder/index.js'

/** What `/status.json` holds. Over the wire, an undefined field is absent and Infinity is null. */
export type Report = ShareReport | FollowReport
export type ShareReport = InstanceReport &
  ShareStatus & { command: 'share'; verdict: Verdict; forecast: number[] }
export type FollowReport = InstanceReport & FollowStatus & { command: 'follow'; verdict: Verdict }

/** What a command with a status page supplies. */
export interface StatusSource {
  totals(): Totals
  report(instance: InstanceReport): Report
  inspect(cid: CID): CidReport
}

export interface Totals {
  succeeded: number
  failed: number
}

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

/** What `/cid/<cid>` holds. */
export interface CidReport extends Partial<BlockStatus> {
  cid: string
  held: boolean
  summary: string
}

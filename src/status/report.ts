import type { BlockStatus } from '../apps/index.js'
import type { Verdict } from '../runtime/verdict.js'

/** What `/status.json` holds. Over the wire, an undefined field is absent and Infinity is null. */
export type Report<Status = CommonStatus> = { verdict: Verdict; command: string } & Status &
  InstanceReport

/** What the status of every command has. */
export interface CommonStatus {
  peers: number
}

export interface Totals {
  succeeded: number
  failed: number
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
  /** Absent for a path that leads to nothing. */
  cid?: string
  held: boolean
  summary: string
}

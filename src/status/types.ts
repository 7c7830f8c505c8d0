import type { CID } from 'multiformats/cid'
import type { BlockStatus } from '../apps/index.js'
import type { Verdict } from '../runtime/verdict.js'

/** What the status of every command has. */
export interface CommonStatus {
  peers: number
  closedGroup: boolean
}

export interface Totals {
  succeeded: number
  failed: number
}

/** What `/status.json` holds. Over the wire, an undefined field is absent and Infinity is null. */
export type Report<Status = CommonStatus> = Status & {
  verdict: Verdict
  command: string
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

/** What `/cid/<cid>` holds. `file` is also that of an entry that is left out. */
export interface CidReport extends Partial<BlockStatus> {
  /** Absent for a path that leads to nothing. */
  cid?: string
  held: boolean
  summary: string
}

/** What a user wants looked up. With neither `cid` nor `name`, `path` starts at the folder. */
export interface Target {
  cid?: CID
  /** An IPNS name, without `/ipns/`. */
  name?: string
  /** With `/` between names, and empty for the thing itself. */
  path: string
}

/** `…_total` is a counter, and `…_seconds` is given in milliseconds. One with no value is left out. */
export type Metric = [
  name: string,
  value: number | boolean | undefined,
  help: string,
  labels?: Record<string, string | number>,
]

/** One kind of running command. The page, the terminal and every route are made from this. */
export interface StatusSource<Status extends CommonStatus = CommonStatus> {
  command: string
  /** Plain data: it becomes the fields of `/status.json`. */
  status(): Status
  verdict(status: Status): Verdict
  view(report: Report<Status>): ViewBody
  metrics(report: Report<Status>): Metric[]
  /** Running totals, which are sampled for `report.history`. */
  totals(): Totals
  /** Without it, the page has no box to look a CID up. */
  inspect?(target: Target): CidReport
}

/** A report in words and bars. The page and the terminal both draw this, so they say the same. */
export interface View extends ViewBody {
  command: string
  verdict: Verdict
  canLookUp: boolean
  tables: Table[]
}

export interface ViewBody {
  /** What the instance works on, such as its folder's path. */
  subject: string
  /** What users pass on to others. These stand at the top, each with a button that copies it. */
  names: Line[]
  figures: Figure[]
  plots: Plot[]
  /** One with no rows is left out. */
  tables?: Table[]
  details: Line[]
}

/** One with no value is left out. */
export type Line = [label: string, value: string | undefined]

export interface Figure {
  label: string
  value: string
  note: string
  /** From 0 to 1, where the figure is a part of a whole. */
  fraction?: number | undefined
}

export interface Table {
  title: string
  columns: string[]
  rows: Array<Array<Pick<Figure, 'value' | 'fraction'>>>
  /** Under the rows, such as how many more there are. */
  note?: string | undefined
}

export interface Plot {
  title: string
  from: string
  to: string
  /** What one bar covers. */
  slice: string
  series: Array<{ label: string; isFailure: boolean; values: number[] }>
}

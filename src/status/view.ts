import type { Verdict } from '../runtime/verdict.js'
import { count, counted, duration, size } from '../runtime/words.js'
import { HISTORY_SLICES } from './history.js'
import type { HistoryReport, Report } from './report.js'

/** A report in words and bars. The page and the terminal both draw this, so they say the same. */
export interface View extends ViewBody {
  command: string
  verdict: Verdict
  canLookUp: boolean
}

export interface ViewBody {
  /** What the instance works on, such as its folder's path. */
  subject: string
  /** What users pass on to others. These stand at the top, each with a button that copies it. */
  names: Line[]
  figures: Figure[]
  plots: Plot[]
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

export interface Plot {
  title: string
  from: string
  to: string
  /** What one bar covers. */
  slice: string
  series: Array<{ label: string; isFailure: boolean; values: number[] }>
}

export function toView(report: Report, body: ViewBody, canLookUp: boolean): View {
  const { command, verdict, uptimeMs } = report
  const { pid, rssBytes, handles, timers } = report.process
  const resources = `${size(rssBytes)}, ${counted(handles, 'handle')}, ${counted(timers, 'timer')}`
  const hasValue = ([, value]: Line): boolean => value !== undefined
  return {
    command,
    verdict,
    canLookUp,
    ...body,
    names: body.names.filter(hasValue),
    details: [
      ...body.details.filter(hasValue),
      ['Process', `${pid}, up ${duration(uptimeMs)}, ${resources}`],
    ],
  }
}

/** @param whole What `value` is a part of, if anything. */
export function figure(label: string, value: number, note: string, whole?: number): Figure {
  return { label, value: count(value), note, fraction: whole && Math.min(value / whole, 1) }
}

export function historyPlot(title: string, success: string, history: HistoryReport): Plot {
  const padded = (values: number[]): number[] => [
    ...Array<number>(HISTORY_SLICES - values.length).fill(0),
    ...values,
  ]
  return {
    title,
    from: `${duration(history.sliceMs * HISTORY_SLICES)} ago`,
    to: 'now',
    slice: duration(history.sliceMs),
    series: [
      { label: success, isFailure: false, values: padded(history.succeeded) },
      { label: 'failed', isFailure: true, values: padded(history.failed) },
    ],
  }
}

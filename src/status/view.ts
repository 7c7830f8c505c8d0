import { SECRET_SEPARATOR } from '../runtime/secret.js'
import { count, counted, duration, size } from '../runtime/words.js'
import { HISTORY_SLICES } from './history.js'
import type { Figure, HistoryReport, Line, Plot, Report, StatusSource, View } from './types.js'

export function toView(report: Report, source: StatusSource): View {
  const body = source.view(report)
  const { command, verdict, uptimeMs } = report
  const { pid, rssBytes, handles, timers } = report.process
  const resources = `${size(rssBytes)}, ${counted(handles, 'handle')}, ${counted(timers, 'timer')}`
  const hasValue = ([, value]: Line): boolean => value !== undefined
  return {
    command,
    verdict,
    canLookUp: source.inspect !== undefined,
    ...body,
    names: body.names.filter(hasValue),
    tables: body.tables?.filter(({ rows }) => rows.length > 0) ?? [],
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

/** Work that is under way, with a bar. */
export function progressFigure(label: string, done: number, whole: number, note: string): Figure {
  const fraction = Math.min(done / Math.max(whole, 1), 1)
  return { label, value: `${Math.floor(fraction * 100)}%`, note, fraction }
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

/** An address that had lost its secret without a trace would look whole. */
export function addressLine(address: string): Line {
  const [plain, secret] = address.split(SECRET_SEPARATOR)
  return ['Address', secret ? `${plain}${SECRET_SEPARATOR}<secret>` : plain]
}

export function describeGroup(isClosed: boolean): string {
  return isClosed
    ? 'Closed. Its secret is not shown here: pass on an address as the command printed it at its start'
    : 'Open to whoever can connect'
}

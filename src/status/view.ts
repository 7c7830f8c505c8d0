import { basename } from 'node:path'
import { count, counted, dueIn, duration, size } from '../common/words.js'
import { HISTORY_SLICES } from './history.js'
import type { FollowReport, HistoryReport, Report, ShareReport, Verdict } from './report.js'

const MOST_LEFT_OUT_SHOWN = 5

/** A report in words and bars. The page and the terminal both draw this, so they say the same. */
interface View {
  command: Report['command']
  subject: string
  verdict: Verdict
  figures: Figure[]
  plots: Plot[]
  details: Array<[label: string, value: string]>
}

interface Figure {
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

export function toView(report: Report): View {
  const view = report.command === 'share' ? shareView(report) : followView(report)
  const { pid, rssBytes, handles, timers } = report.process
  const resources = `${size(rssBytes)}, ${counted(handles, 'handle')}, ${counted(timers, 'timer')}`
  view.details.push(['Process', `${pid}, up ${duration(report.uptimeMs)}, ${resources}`])
  return { command: report.command, verdict: report.verdict, ...view }
}

type ViewBody = Omit<View, 'command' | 'verdict'>

function shareView(report: ShareReport): ViewBody {
  const { republisher, folder, feed, forecast } = report
  const { held, announced, overdue, intervalMs, nextDueAtMs, sweepPosition } = republisher
  const nextDue =
    nextDueAtMs === undefined ? 'nothing is scheduled' : dueIn(nextDueAtMs - report.nowMs)
  const cycle = `one cycle takes ${duration(intervalMs)}`
  return {
    subject: basename(folder.path),
    figures: [
      figure('Hashes held', held, `${counted(folder.files, 'file')}, ${size(folder.bytes)}`),
      {
        ...figure('Announced', announced, `${count(republisher.inFlight)} being sent`),
        fraction: announced / Math.max(held, 1),
      },
      figure('Overdue', overdue, `${count(republisher.failing)} waiting for a retry`),
      figure('Peers', report.peers, `records accepted by ${count(republisher.receivers)}`),
      replicasFigure(republisher),
      sweepPosition === undefined
        ? { label: 'Timing', value: 'Jitter', note: cycle }
        : {
            label: 'Sweep position',
            value: `${Math.floor(sweepPosition * 100)}%`,
            note: cycle,
            fraction: sweepPosition,
          },
    ],
    plots: [
      {
        title: 'Due over the next cycle',
        from: 'now',
        to: `in ${duration(intervalMs)}`,
        slice: duration(intervalMs / forecast.length),
        series: [{ label: 'hashes', isFailure: false, values: forecast }],
      },
      historyPlot('Records sent', 'accepted', report.history),
    ],
    details: [
      ['Root', folder.root ?? 'not known yet'],
      ...leftOutDetails(report.leftOut),
      ['Next republish', nextDue],
      ['Followers', count(feed.followers)],
      ['Network', report.network],
      ...report.addresses.map((address): [string, string] => ['Address', address]),
    ],
  }
}

function leftOutDetails({ count: total, entries }: ShareReport['leftOut']): View['details'] {
  const lines = entries
    .slice(0, MOST_LEFT_OUT_SHOWN)
    .map(({ path, reason }) => `${path}: ${reason}`)
  if (total > lines.length) lines.push(`and ${count(total - lines.length)} more`)
  return lines.map((line) => ['Left out', line])
}

const LINKS = {
  direct: { value: 'Direct', note: 'the share is connected' },
  relayed: { value: 'Relayed', note: 'the share is heard through a relay' },
  none: { value: 'None', note: 'the share is out of reach' },
}

function followView(report: FollowReport): ViewBody {
  const { versions, lastHeardAtMs } = report
  const heard =
    lastHeardAtMs === undefined
      ? 'nothing heard yet'
      : `heard ${duration(report.nowMs - lastHeardAtMs)} ago`
  return {
    subject: report.following,
    figures: [
      figure('Versions handled', versions.handled, 'since the start'),
      figure('Waiting', versions.waiting, `${count(versions.skipped)} skipped for newer ones`),
      figure('Failed runs', versions.failedRuns, 'since the start'),
      figure('Peers', report.peers, heard),
      figure(
        'Duplicates dropped',
        versions.duplicates,
        `and ${counted(versions.late, 'late version')}`,
      ),
      { label: 'Link', ...LINKS[report.link] },
    ],
    plots: [historyPlot('Versions', 'handled', report.history)],
    details: [
      ['Root', versions.latest?.root ?? 'not known yet'],
      ['Version', String(versions.latest?.version ?? 'not known yet')],
    ],
  }
}

function figure(label: string, value: number, note: string): Figure {
  return { label, value: count(value), note }
}

/** `replicas[n]` is the number of hashes that `n` peers accepted. */
function replicasFigure({ replicas, medianReplicas }: ShareReport['republisher']): Figure {
  const label = 'Replicas per record'
  if (medianReplicas === undefined) return { label, value: '–', note: 'none accepted in this run' }
  const counts = [...replicas.keys()].filter((copies) => replicas[copies] > 0)
  return figure(label, medianReplicas, `median; fewest ${counts[0]}, most ${counts.at(-1)}`)
}

function historyPlot(title: string, success: string, history: HistoryReport): Plot {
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

import { posix } from 'node:path'
import type { CID } from 'multiformats/cid'
import { explainPeer, peersMetric } from '../../apps/holder/peer-problems.js'
import type { Share, ShareStatus } from '../../apps/index.js'
import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { count, counted, dueIn, size } from '../../runtime/words.js'
import type { Metric } from '../metrics.js'
import { describeSample } from '../parts/audit.js'
import { reachabilityFigure, reachabilityMetrics, reachedFrom } from '../parts/reachability.js'
import { servingFigures, servingMetrics } from '../parts/serving.js'
import type { CidReport, Report } from '../report.js'
import type { StatusSource } from '../source.js'
import type { Target } from '../target.js'
import { figure, historyPlot, type Line, type ViewBody } from '../view.js'
import {
  announcingFigures,
  announcingMetrics,
  FORECAST_SLICES,
  findabilityProblem,
  forecastPlot,
  summariseBlock,
} from './holder.js'

const MOST_LEFT_OUT_SHOWN = 5

type Status = ShareStatus & { forecast: number[] }
export type ShareReport = Report<Status>

export function shareSource(share: Share): StatusSource<Status> {
  return {
    command: 'share',
    status: () => ({ ...share.status(), forecast: share.forecast(FORECAST_SLICES) }),
    verdict: shareVerdict,
    view,
    metrics,
    totals() {
      const { recordsAccepted, recordsFailed } = share.status().republisher
      return { succeeded: recordsAccepted, failed: recordsFailed }
    },
    inspect: (target) => inspect(share, target),
  }
}

/** Is my content findable, and am I keeping up? */
function shareVerdict(status: ShareStatus): Verdict {
  const { folder, delayedBy, leftOut, naming, network, reachability } = status
  if (!status.ready) {
    return waiting('Not findable yet', `${folder.path} is being read.`, 'Wait until it is hashed.')
  }
  if (folder.root === undefined) {
    return bad(
      'Not served: the folder is gone',
      `Cannot read ${folder.path}: ${status.goneBecause}.`,
      'Put it back, or make it readable. Sharing then resumes by itself.',
    )
  }
  const problem = findabilityProblem(status)
  if (problem) return problem
  if (naming.servers === 0 && naming.asked) {
    return bad(
      'Findable, but not by its name',
      `No DHT server has taken the name's record; ${count(naming.asked)} asked.`,
      "It is offered again. Give readers the root or this node's address, or add a hub or Kubo as --peer.",
    )
  }
  if (delayedBy !== undefined) {
    return bad(
      'Findable, but behind the disk',
      `Cannot read ${delayedBy}. Nothing is dropped.`,
      'It is tried again. If this lasts, mend that fault or --exclude the entry.',
    )
  }
  const reach =
    network === 'embedded'
      ? 'The network is embedded: it ends at this machine.'
      : `It can be reached ${reachedFrom(reachability)}.`
  const { audit } = status.republisher
  const detail = `Peers have accepted every hash${audit ? `, and ${describeSample(audit)}` : ''}. ${reach}`
  if (leftOut.count === 0) return good('Findable, and keeping up', detail)
  const [{ path, reason }] = leftOut.entries
  const others = leftOut.count > 1 ? `, and ${count(leftOut.count - 1)} more` : ''
  return good(
    'Findable, and keeping up',
    `${detail} Left out: ${path} (${reason})${others}.`,
    'Readers do not get what is left out. Mend it, or --exclude it.',
  )
}

function view(report: ShareReport): ViewBody {
  const { republisher, folder, feed } = report
  const { held, receivers, nextDueAtMs } = republisher
  return {
    subject: folder.path,
    names: [
      ['Name', `/ipns/${report.name}`],
      ['Root', folder.root],
    ],
    figures: [
      reachabilityFigure(report.reachability),
      ...servingFigures(report.serving),
      figure('Hashes held', held, `${counted(folder.files, 'file')}, ${size(folder.bytes)}`),
      ...announcingFigures(republisher),
    ],
    plots: [
      forecastPlot(republisher, report.forecast),
      historyPlot('Records sent', 'accepted', report.history),
    ],
    details: [
      ...leftOutLines(report.leftOut),
      ['Next republish', nextDueAtMs === undefined ? undefined : dueIn(nextDueAtMs - report.nowMs)],
      ['Peers', `${count(report.peers)} connected; records accepted by ${count(receivers)}`],
      ...report.peerProblems.map((each): Line => ['Peer fault', explainPeer(each).cause]),
      ['Name record', `at ${counted(report.naming.servers, 'DHT server')}`],
      ['Followers', count(feed.followers)],
      ['Network', report.network],
      ...report.addresses.map((address): Line => ['Address', address]),
    ],
  }
}

function leftOutLines({ count: total, entries }: ShareStatus['leftOut']): Line[] {
  const lines = entries
    .slice(0, MOST_LEFT_OUT_SHOWN)
    .map(({ path, reason }) => `${path}: ${reason}`)
  if (total > lines.length) lines.push(`and ${count(total - lines.length)} more`)
  return lines.map((line) => ['Left out', line])
}

function metrics(report: ShareReport): Metric[] {
  const { folder, leftOut, feed } = report
  return [
    ...announcingMetrics(report),
    ...reachabilityMetrics(report.reachability),
    ...servingMetrics(report.serving),
    ['softstate_folder_files', folder.files, 'Files shared'],
    ['softstate_folder_bytes', folder.bytes, 'Size of the files shared'],
    ['softstate_folder_left_out', leftOut.count, 'Entries that cannot be shared'],
    ['softstate_name_servers', report.naming.servers, "DHT servers that have the name's record"],
    ['softstate_followers', feed.followers, 'Connected peers that follow the folder'],
    peersMetric(report.peers),
  ]
}

function inspect(share: Share, target: Target): CidReport {
  const { name, folder, leftOut } = share.status()
  if (target.name !== undefined && target.name !== name) {
    return { held: false, summary: "Not this share's name." }
  }
  const cid = resolve(share, target, folder.path)
  const block = cid && share.inspect(cid)
  if (block?.servedOnly) {
    const summary = 'Served, and left unannounced by --provide. Readers reach it from the root.'
    return { cid: `${cid}`, held: true, ...block, summary }
  }
  if (block) return { cid: `${cid}`, held: true, ...block, summary: summariseBlock(block) }
  const { reason } = leftOut.entries.find(({ path }) => path === target.path) ?? {}
  const summary = reason ? `Left out: ${reason}.` : 'Not part of the shared folder.'
  return { cid: cid?.toString(), held: false, summary }
}

function resolve(share: Share, { cid, path }: Target, folderPath: string): CID | undefined {
  if (cid === undefined) {
    const isAbsolute = `/${path}/`.startsWith(`${folderPath}/`)
    return (
      share.cidAt(path) ?? (isAbsolute ? share.cidAt(path.slice(folderPath.length)) : undefined)
    )
  }
  if (path === '') return cid
  const start = share.inspect(cid)?.file
  return start === undefined ? undefined : share.cidAt(posix.join(start, path))
}

import { explainPeer, peersMetric } from '../../apps/holder/peer-problems.js'
import type { Mirror, MirrorStatus } from '../../apps/index.js'
import { describeMissing, describeProgress } from '../../files/sync/progress.js'
import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { count, counted, dueIn, size } from '../../runtime/words.js'
import type { Metric } from '../metrics.js'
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

type Status = MirrorStatus & { forecast: number[] }

export function mirrorSource(mirror: Mirror): StatusSource<Status> {
  return {
    command: 'mirror',
    status: () => ({ ...mirror.status(), forecast: mirror.forecast(FORECAST_SLICES) }),
    verdict: mirrorVerdict,
    view,
    metrics,
    totals() {
      const { recordsAccepted, recordsFailed } = mirror.status().republisher
      return { succeeded: recordsAccepted, failed: recordsFailed }
    },
    inspect: (target) => inspect(mirror, target),
  }
}

/** Does the folder hold the newest version, and could a stranger get it from here? */
function mirrorVerdict(status: MirrorStatus): Verdict {
  const { naming, network, reachability } = status
  const problem = updateProblem(status) ?? findabilityProblem(status)
  if (problem) return problem
  if (naming !== undefined && (naming.expiresAtMs ?? 0) <= Date.now()) {
    return bad(
      'In step, but the name has expired',
      "The origin's last signed record is past its life. The root can still be fetched.",
      'Start the share again, which signs a new record.',
    )
  }
  const reach =
    network === 'embedded'
      ? 'The network is embedded: it ends at this machine.'
      : `It can be reached ${reachedFrom(reachability)}.`
  return good(
    'In step, and findable',
    `The folder holds the newest version that is known. ${reach}`,
  )
}

function updateProblem(status: MirrorStatus): Verdict | undefined {
  const { folder, naming, update, source } = status
  const { state, progress, missing, problem } = update
  if (state === 'starting')
    return waiting('Not in step yet', `${folder.path} is being read.`, 'Wait until it is checked.')
  if (state === 'empty-refused') {
    return bad(
      'Behind: the newest version is empty',
      `${update.latest} has no files, so the folder keeps the version before it.`,
      "Look at the origin's folder. If it is meant to be empty, pass --allow-empty.",
    )
  }
  if (state === 'failed') {
    return bad(
      'Behind: the update failed',
      `${problem}`,
      'Mend that. The mirror tries again, and takes any newer version.',
    )
  }
  if (state === 'in-step') return undefined
  if (!status.joined && (state === 'resolving' || missing)) return findabilityProblem(status)
  if (state === 'resolving') {
    return naming?.problem
      ? bad('Not in step: the name is not found', naming.problem, 'It is looked up again.')
      : waiting('Not in step yet', `${source} is being looked up.`, 'Wait a few seconds.')
  }
  if (missing) {
    return bad(
      'Behind: blocks are missing',
      `No holder sends ${describeMissing(missing, source)}. ${problem ?? ''}`.trim(),
      'Start the origin, or another mirror. Asking goes on.',
    )
  }
  return waiting(
    'Updating',
    `${progress ? describeProgress(progress) : update.latest}.`,
    'Wait: the files are swapped in when all are here.',
  )
}

function view(report: Report<Status>): ViewBody {
  const { republisher, folder, update, naming } = report
  const expiry =
    naming?.expiresAtMs === undefined ? '' : `; expires ${dueIn(naming.expiresAtMs - report.nowMs)}`
  return {
    subject: folder.path,
    names: [
      ['Name', report.name && `/ipns/${report.name}`],
      ['Root', folder.root],
    ],
    figures: [
      reachabilityFigure(report.reachability),
      ...servingFigures(report.serving),
      {
        label: 'Fetched',
        value: size(update.fetchedBytes),
        note: `${counted(update.versionsMirrored, 'version')} put in place`,
      },
      figure(
        'Hashes held',
        republisher.held,
        `${counted(folder.files, 'file')}, ${size(folder.bytes)}`,
      ),
      ...announcingFigures(republisher),
    ],
    plots: [
      forecastPlot(republisher, report.forecast),
      historyPlot('Records sent', 'accepted', report.history),
    ],
    details: [
      ['Source', report.source],
      ['Newest root', update.latest === folder.root ? undefined : update.latest],
      ['Set aside', update.setAside === 0 ? undefined : counted(update.setAside, 'local change')],
      ['Name record', naming && `at ${counted(naming.servers, 'DHT server')}${expiry}`],
      ['Peers', `${count(report.peers)} connected`],
      ...report.peerProblems.map((each): Line => ['Peer fault', explainPeer(each).cause]),
      ['Network', report.network],
      ...report.addresses.map((address): Line => ['Address', address]),
    ],
  }
}

function metrics(report: Report<Status>): Metric[] {
  const { folder, update, naming } = report
  const expiresAtSeconds = naming?.expiresAtMs === undefined ? undefined : naming.expiresAtMs / 1000
  return [
    [
      'softstate_in_step',
      update.state === 'in-step',
      '1 if the folder holds the newest version that is known',
    ],
    ['softstate_versions_mirrored_total', update.versionsMirrored, 'Versions put in place'],
    ['softstate_set_aside_total', update.setAside, 'Local changes that were set aside'],
    ['softstate_blocks_fetched_total', update.fetchedBlocks, 'Verified blocks from the network'],
    ['softstate_bytes_fetched_total', update.fetchedBytes, 'Bytes in those blocks'],
    [
      'softstate_files_missing',
      update.missing?.count ?? 0,
      'Files and folders of which no holder sends a block',
    ],
    ['softstate_folder_files', folder.files, 'Files in the version that is in place'],
    ['softstate_folder_bytes', folder.bytes, 'Size of those files'],
    ['softstate_name_servers', naming?.servers, "DHT servers that have the name's record"],
    ['softstate_name_expiry_timestamp_seconds', expiresAtSeconds, "When the name's record expires"],
    ...announcingMetrics(report),
    ...reachabilityMetrics(report.reachability),
    ...servingMetrics(report.serving),
    peersMetric(report.peers),
  ]
}

function inspect(mirror: Mirror, { cid, path }: Target): CidReport {
  if (cid === undefined || path !== '')
    return { held: false, summary: 'A mirror looks up CIDs only, with no path.' }
  const block = mirror.inspect(cid)
  return {
    cid: `${cid}`,
    held: block !== undefined,
    ...block,
    summary: block ? summariseBlock(block) : 'Not held by this mirror.',
  }
}

import type { AuditStatus, RepublisherStatus } from '@softstate/core'
import type { CID } from 'multiformats/cid'
import { explainPeer } from '../../apps/holder/peer-problems.js'
import type {
  BlockStatus,
  FolderStatus,
  HolderStatus,
  RunningHolder,
} from '../../apps/holder/types.js'
import { REACHED_FROM } from '../../apps/holder/verdict.js'
import type { KeeperStatus } from '../../net/names/keeper.js'
import type { NameLink } from '../../net/names/watch.js'
import { count, counted, dueIn, duration, size } from '../../runtime/words.js'
import type { Figure, Line, Metric, Report, StatusSource, Table, ViewBody } from '../types.js'
import { addressLine, describeGroup, figure, historyPlot } from '../view.js'

const FORECAST_SLICES = 60

const REACHABLE: Record<HolderStatus['reachability']['kind'], string> = {
  loopback: 'Loopback',
  lan: 'LAN',
  public: 'Public',
  punched: 'Punched',
  relayed: 'Relayed',
  'relay-only': 'Relay only',
  unreachable: 'No',
  unknown: 'Unknown',
}

type Held = HolderStatus & {
  /** A cache has no count of files. */
  folder: Pick<FolderStatus, 'path' | 'root'> & { files?: number; bytes?: number }
  name: string | undefined
  naming: KeeperStatus | undefined
}
export type WithForecast<Status> = Status & { forecast: number[] }

/** What one command adds to the status that every holder has. */
interface OwnParts<Status extends Held>
  extends Pick<StatusSource<Status>, 'command' | 'verdict' | 'inspect'> {
  /** Work that is under way. It comes first. */
  progress(status: Status): Figure | undefined
  figures?(status: Status): Figure[]
  tables?(status: Report<Status>): Table[]
  details(status: Status): Line[]
  metrics(status: Status): Metric[]
}

export function holderSource<Status extends Held>(
  holder: RunningHolder<Status>,
  own: OwnParts<Status>,
): StatusSource<WithForecast<Status>> {
  return {
    ...own,
    status: () => ({ ...holder.status(), forecast: holder.forecast(FORECAST_SLICES) }),
    view(report) {
      const body = view(report, own.figures?.(report) ?? [], own.details(report))
      const progress = own.progress(report)
      const figures = progress ? [progress, ...body.figures] : body.figures
      return { ...body, figures, tables: own.tables?.(report) }
    },
    metrics: (report) => [...metrics(report), ...own.metrics(report)],
    totals() {
      const { recordsAccepted, recordsFailed } = holder.status().republisher
      return { succeeded: recordsAccepted, failed: recordsFailed }
    },
  }
}

/** A path that the user typed may be absolute, and the look-up has dropped its leading slash. */
export function withoutFolder(
  holder: { cidAt(path: string): CID | undefined },
  folderPath: string,
  path: string,
): string {
  const isAbsolute = `/${path}/`.startsWith(`${folderPath}/`) && holder.cidAt(path) === undefined
  return isAbsolute ? path.slice(folderPath.length) : path
}

export function describeOrigin({ link }: NameLink): string {
  if (link === 'direct') return 'Connected'
  return `Away, or out of reach${link === 'dht' ? '; the DHT still has its name' : ''}`
}

export function summariseBlock(block: Partial<BlockStatus>): string {
  const { announced, inFlight, dueAtMs, failures = 0 } = block
  if (block.servedOnly)
    return 'Served, and left unannounced by --provide. Readers reach it from the root.'
  if (dueAtMs === undefined) return 'Held, and not scheduled yet.'
  const state = announced ? 'Announced.' : 'Not announced yet.'
  const tries = failures > 0 ? ` No peer accepted it in ${counted(failures, 'try', 'tries')}.` : ''
  const next = inFlight ? 'Being sent now.' : `Due ${dueIn(dueAtMs - Date.now())}.`
  return `${state}${tries} ${next}`
}

function view(report: Report<WithForecast<Held>>, figures: Figure[], details: Line[]): ViewBody {
  const { folder, naming, republisher, reachability, serving } = report
  const { files, bytes = 0 } = folder
  const { held, announced, inFlight, overdue, failing, intervalMs } = republisher
  const { kind, relays, relayedPeers = 0 } = reachability
  const via = relays.length > 0 ? `; ${counted(relays.length, 'relay')}` : ''
  const due = (atMs: number): string => dueIn(atMs - report.nowMs)
  const expiry = naming?.expiresAtMs === undefined ? '' : `; expires ${due(naming.expiresAtMs)}`
  return {
    subject: folder.path,
    names: [
      ['Name', report.name && `/ipns/${report.name}`],
      ['Root', folder.root],
    ],
    figures: [
      { label: 'Reachable', value: REACHABLE[kind], note: REACHED_FROM[kind] + via },
      figure(
        'Readers',
        serving.readers,
        `in the last minute; ${count(serving.visits)} since the start`,
      ),
      {
        label: 'Served',
        value: size(serving.bytes),
        note: `in ${counted(serving.blocks, 'block')}`,
      },
      ...figures,
      figure(
        'Hashes held',
        held,
        files === undefined ? 'in the cache' : `${counted(files, 'file')}, ${size(bytes)}`,
      ),
      auditFigure(republisher.audit),
      figure('Announced', announced, `${count(inFlight)} being sent`, Math.max(held, 1)),
      figure('Overdue', overdue, `${count(failing)} waiting for a retry`),
      replicasFigure(republisher),
      timingFigure(republisher),
    ],
    plots: [
      {
        title: 'Due over the next cycle',
        from: 'now',
        to: `in ${duration(intervalMs)}`,
        slice: duration(intervalMs / FORECAST_SLICES),
        series: [{ label: 'hashes', isFailure: false, values: report.forecast }],
      },
      historyPlot('Records sent', 'accepted', report.history),
    ],
    details: [
      ...details,
      ['Next republish', republisher.nextDueAtMs ? due(republisher.nextDueAtMs) : undefined],
      [
        'Peers',
        `${count(report.peers)} connected; records accepted by ${count(republisher.receivers)}`,
      ],
      ...report.peerProblems.map((each): Line => ['Peer fault', explainPeer(each).cause]),
      ['Name record', naming && `at ${counted(naming.servers, 'DHT server')}${expiry}`],
      ['Network', report.network],
      ['Group', describeGroup(report.closedGroup)],
      ['Relayed', relayedPeers > 0 ? `${counted(relayedPeers, 'peer')}, by the hub` : undefined],
      ...report.addresses.map(addressLine),
    ],
  }
}

function auditFigure(audit: AuditStatus | undefined): Figure {
  const label = 'Sample found'
  if (audit?.atMs === undefined) return { label, value: '–', note: 'not checked yet' }
  const { found, sampled, thin, atMs } = audit
  const thinly = thin > 0 ? `; ${count(thin)} at few servers` : ''
  return {
    label,
    value: `${count(found)} of ${count(sampled)}`,
    note: `checked ${duration(Date.now() - atMs)} ago${thinly}`,
    fraction: found / Math.max(sampled, 1),
  }
}

/** `replicas[n]` is the number of hashes that `n` peers accepted. */
function replicasFigure({ replicas, medianReplicas }: RepublisherStatus): Figure {
  const label = 'Replicas per record'
  if (medianReplicas === undefined) return { label, value: '–', note: 'none accepted in this run' }
  const counts = [...replicas.keys()].filter((copies) => replicas[copies] > 0)
  return figure(label, medianReplicas, `median; fewest ${counts[0]}, most ${counts.at(-1)}`)
}

function timingFigure({ intervalMs, sweepPosition: fraction }: RepublisherStatus): Figure {
  const note = `one cycle takes ${duration(intervalMs)}`
  return fraction === undefined
    ? { label: 'Timing', value: 'Jitter', note }
    : { label: 'Sweep position', value: `${Math.floor(fraction * 100)}%`, note, fraction }
}

function metrics(report: Held): Metric[] {
  const { findable, folder, naming, serving, republisher: status } = report
  const { kind, reachable, relays, punches, relayedPeers } = report.reachability
  const { audit } = status
  const punched = 'Readers that came through a relay, by whether a hole was punched'
  const reached = '1 for the way in which the node is reachable'
  const replicated = 'Of the hashes last sent, how many were accepted by this many peers'
  return [
    ['softstate_findable', findable, '1 if strangers can find and fetch every hash'],
    ['softstate_keeping_up', status.keepingUp, '1 if due hashes go out in good time'],
    ['softstate_offline', status.offline, '1 if no DHT peer can be reached'],
    ['softstate_hashes_held', status.held, 'Hashes held'],
    ['softstate_hashes_announced', status.announced, 'Held hashes that a peer accepted'],
    ['softstate_hashes_overdue', status.overdue, 'Hashes past their due time'],
    ['softstate_hashes_in_flight', status.inFlight, 'Hashes being sent'],
    ['softstate_hashes_failing', status.failing, 'Hashes that no peer accepted, to be retried'],
    ['softstate_receivers', status.receivers, 'Peers that accepted a record in the last cycle'],
    ['softstate_records_accepted_total', status.recordsAccepted, 'Records that a peer accepted'],
    ['softstate_records_failed_total', status.recordsFailed, 'Records refused or not confirmed'],
    ['softstate_demand_hashes_per_second', status.demandPerSecond, 'The rate that a cycle needs'],
    ['softstate_allowed_hashes_per_second', status.allowedPerSecond, 'The rate limit'],
    ['softstate_sweep_position_ratio', status.sweepPosition, 'Where the sweep is in the keyspace'],
    ...status.replicas.map(
      (hashes, replicas): Metric => ['softstate_recent_hashes', hashes, replicated, { replicas }],
    ),
    ['softstate_audit_sampled', audit?.sampled, 'Hashes in the last sample'],
    ['softstate_audit_found', audit?.found, 'Sampled hashes that a DHT server had'],
    ['softstate_audit_thin', audit?.thin, 'Found, but at no more than half of their servers'],
    ['softstate_audit_timestamp_seconds', audit?.atMs, 'When servers last answered an audit'],
    ['softstate_repairs_total', audit?.repairs, 'Repairs that audits have started'],
    ['softstate_reachable', reachable, "1 if strangers on the node's network can connect directly"],
    ...Object.keys(REACHABLE).map(
      (each): Metric => ['softstate_reachability', each === kind, reached, { kind: each }],
    ),
    ['softstate_relays', relays.length, 'Relays whose addresses the node announces'],
    ['softstate_relayed_peers', relayedPeers, 'Peers that are connected only through a hub'],
    ['softstate_punches_total', punches.succeeded, punched, { outcome: 'succeeded' }],
    ['softstate_punches_total', punches.failed, punched, { outcome: 'failed' }],
    ['softstate_readers', serving.readers, 'Peers that were sent a block in the last minute'],
    ['softstate_reader_visits_total', serving.visits, 'Times that a peer became a reader'],
    ['softstate_blocks_served_total', serving.blocks, 'Blocks sent to readers'],
    ['softstate_bytes_served_total', serving.bytes, 'Bytes in the blocks sent to readers'],
    ['softstate_folder_files', folder.files, 'Files in the version that is served'],
    ['softstate_folder_bytes', folder.bytes, 'Size of those files'],
    ['softstate_name_servers', naming?.servers, "DHT servers that have the name's record"],
  ]
}

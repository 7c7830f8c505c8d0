import { peerVerdictWords } from '../../apps/holder/peer-problems.js'
import type { BlockStatus, ShareStatus } from '../../apps/index.js'
import { bad, type Verdict, waiting } from '../../runtime/verdict.js'
import { count, counted, dueIn, duration } from '../../runtime/words.js'
import type { Metric } from '../metrics.js'
import { auditFigure, auditMetrics, auditProblem } from '../parts/audit.js'
import { type Figure, figure, type Plot } from '../view.js'

type Republisher = ShareStatus['republisher']
type Announcer = Pick<
  ShareStatus,
  'findable' | 'republisher' | 'reachability' | 'joined' | 'peerProblems'
>

export const FORECAST_SLICES = 60
const WAIT = 'Wait a few seconds.'

/** What keeps strangers from finding and fetching what a node holds, if anything does. */
export function findabilityProblem(status: Announcer): Verdict | undefined {
  return networkProblem(status) ?? auditProblem(status.republisher.audit) ?? paceProblem(status)
}

function networkProblem(status: Announcer): Verdict | undefined {
  const { findable, joined, republisher, reachability, peerProblems } = status
  const { problem } = reachability
  if (!joined && peerProblems.length === 0) {
    return waiting('Not findable yet', 'The first DHT server is being dialled.', WAIT)
  }
  if (!joined || republisher.offline || problem?.cause === 'no-peers') {
    const headline = findable ? 'Findable for now, but offline' : 'Not findable: offline'
    return peerProblems.length > 0
      ? bad(headline, ...peerVerdictWords(peerProblems[0]))
      : bad(
          headline,
          'No DHT server answers.',
          "Check this machine's network. Announcing resumes as soon as one does.",
        )
  }
  if (problem === undefined) return undefined
  if (problem.cause === 'checking')
    return waiting('Not findable yet', problem.message, problem.cure)
  const headline =
    reachability.kind === 'unknown'
      ? 'Not known to be reachable'
      : 'Not findable: others cannot connect'
  return bad(headline, problem.message, problem.cure)
}

function paceProblem({ findable, republisher }: Announcer): Verdict | undefined {
  const { keepingUp, held, announced, overdue, failing } = republisher
  const progress = `${count(announced)} of ${counted(held, 'hash is', 'hashes are')} announced.`
  if (!keepingUp) {
    const { demandPerSecond, allowedPerSecond } = republisher
    const headline = findable
      ? 'Findable, but falling behind'
      : 'Not all findable, and falling behind'
    return demandPerSecond > allowedPerSecond
      ? bad(
          headline,
          `The interval needs ${count(demandPerSecond)} hashes a second, and the limit is ${count(allowedPerSecond)}.`,
          'Give a longer --interval.',
        )
      : bad(
          headline,
          `${progress} Overdue: ${count(overdue)}.`,
          'If that number does not fall, give a longer --interval, or check the link to the DHT servers.',
        )
  }
  if (findable) return undefined
  if (republisher.findable) {
    return waiting(
      'Not known to be findable yet',
      'DHT servers are being asked for a sample of the hashes.',
      WAIT,
    )
  }
  return failing > 0
    ? bad(
        'Not all findable',
        `${progress} No peer accepted ${count(failing)}.`,
        'They are tried again. If this lasts, check that the DHT servers store records, or add another --peer.',
      )
    : waiting('Not all findable yet, but keeping up', progress, 'Wait until the rest are sent.')
}

export function announcingFigures(republisher: Republisher): Figure[] {
  const { held, announced, inFlight, overdue, failing } = republisher
  return [
    auditFigure(republisher.audit),
    {
      ...figure('Announced', announced, `${count(inFlight)} being sent`),
      fraction: announced / Math.max(held, 1),
    },
    figure('Overdue', overdue, `${count(failing)} waiting for a retry`),
    replicasFigure(republisher),
    timingFigure(republisher),
  ]
}

/** `replicas[n]` is the number of hashes that `n` peers accepted. */
function replicasFigure({ replicas, medianReplicas }: Republisher): Figure {
  const label = 'Replicas per record'
  if (medianReplicas === undefined) return { label, value: '–', note: 'none accepted in this run' }
  const counts = [...replicas.keys()].filter((copies) => replicas[copies] > 0)
  return figure(label, medianReplicas, `median; fewest ${counts[0]}, most ${counts.at(-1)}`)
}

function timingFigure({ intervalMs, sweepPosition: fraction }: Republisher): Figure {
  const note = `one cycle takes ${duration(intervalMs)}`
  return fraction === undefined
    ? { label: 'Timing', value: 'Jitter', note }
    : { label: 'Sweep position', value: `${Math.floor(fraction * 100)}%`, note, fraction }
}

export function forecastPlot({ intervalMs }: Republisher, forecast: number[]): Plot {
  return {
    title: 'Due over the next cycle',
    from: 'now',
    to: `in ${duration(intervalMs)}`,
    slice: duration(intervalMs / forecast.length),
    series: [{ label: 'hashes', isFailure: false, values: forecast }],
  }
}

export function summariseBlock(block: Partial<BlockStatus>): string {
  const { announced, inFlight, dueAtMs, failures = 0 } = block
  if (dueAtMs === undefined) return 'Held, and not scheduled yet.'
  const state = announced ? 'Announced.' : 'Not announced yet.'
  const tries = failures > 0 ? ` No peer accepted it in ${counted(failures, 'try', 'tries')}.` : ''
  const next = inFlight ? 'Being sent now.' : `Due ${dueIn(dueAtMs - Date.now())}.`
  return `${state}${tries} ${next}`
}

export function announcingMetrics({ findable, republisher: status }: Announcer): Metric[] {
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
    ...auditMetrics(status.audit),
    ...status.replicas.map(
      (hashes, replicas): Metric => [
        'softstate_recent_hashes',
        hashes,
        'Of the hashes last sent, how many were accepted by this many peers',
        { replicas },
      ],
    ),
  ]
}

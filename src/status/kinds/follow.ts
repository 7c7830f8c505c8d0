import { CID } from 'multiformats/cid'
import type { VersionState } from '../../apps/follow/types.js'
import { peerVerdictWords, refusalVerdict } from '../../apps/holder/peer-problems.js'
import type { Follower, FollowStatus } from '../../apps/index.js'
import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { count, counted, duration } from '../../runtime/words.js'
import type { CidReport, Metric, Report, StatusSource, Target, ViewBody } from '../types.js'
import { figure, historyPlot } from '../view.js'

const IS_IT_SHARING = 'Check that `softstate share` runs there, and prints this address.'
const ONLY_THE_NAME = 'The share is out of reach, and the DHT is asked for its name each minute.'

const SUMMARIES: Record<VersionState, string> = {
  unknown: 'The latest root as of the last run. It has not been heard again yet.',
  waiting: 'The latest root. It is not handled yet.',
  handled: 'The latest root. It has been handled.',
  failed: 'The latest root. Its command failed, and runs again at the next repeat.',
}

const LINKS = {
  direct: { value: 'Direct', note: 'the share is connected' },
  dht: { value: 'DHT', note: 'the share is not connected; its name is asked for each minute' },
  none: { value: 'None', note: 'the share is out of reach' },
}

export function followSource(follower: Follower): StatusSource<FollowStatus> {
  return {
    command: 'follow',
    status: () => follower.status(),
    verdict: (status) =>
      refusalVerdict(status.peerProblems) ?? linkProblem(status) ?? versionsVerdict(status),
    view,
    metrics,
    totals() {
      const { handled, failedRuns } = follower.status().versions
      return { succeeded: handled, failed: failedRuns }
    },
    inspect: (target) => inspect(follower.status(), target),
  }
}

/** Would I hear of the next version? */
function linkProblem(status: FollowStatus): Verdict | undefined {
  const { following, peers, link, silent, naming, peerProblems } = status
  if (silent && peerProblems.length === 0)
    return bad('Connected, but silent', 'No repeat has come for minutes.', IS_IT_SHARING)
  if (link !== 'none') return undefined
  const [problem] = peerProblems
  if (problem?.type === 'peer-unsuitable' && problem.peerId === following) {
    return bad('Not a share', ...peerVerdictWords(problem))
  }
  // One peer's fault is not the cause while another answers that there is no record.
  const isAnswered = peers > 0 && naming?.problem !== undefined
  if (problem && !isAnswered) return bad('Not connected', ...peerVerdictWords(problem))
  if (naming?.problem !== undefined) {
    return bad('The name leads nowhere', naming.problem, 'Check the name. It is asked for again.')
  }
  if (naming)
    return waiting('Looking the name up', 'No DHT server has answered yet.', 'Wait a moment.')
  if (peers === 0) return bad('Not connected', 'The followed peer is not connected.', IS_IT_SHARING)
  return waiting(
    'Connected, and listening',
    'No version has been heard yet. A share tells its root as soon as it has read its folder.',
    `If this lasts: ${IS_IT_SHARING}`,
  )
}

/** Have I got the latest? */
function versionsVerdict({ versions, link }: FollowStatus): Verdict {
  switch (versions.latest?.state) {
    case 'handled':
      return good(
        'In step, and keeping up',
        `The latest version heard has been handled.${link === 'dht' ? ` ${ONLY_THE_NAME}` : ''}`,
      )
    case 'unknown':
      return waiting(
        'Connected, and listening',
        'Only versions older than the latest have been heard.',
        "Wait for the share's next repeat, about a minute.",
      )
    case 'failed':
      return bad(
        'Behind: the command failed',
        `${versions.lastFailure}.`,
        'Read its output and mend it. The next repeat, within about a minute, runs it again.',
      )
    default:
      return waiting(
        'Catching up',
        `${counted(versions.waiting, 'version')} to handle.`,
        'Wait for the command to end.',
      )
  }
}

function view(report: Report<FollowStatus>): ViewBody {
  const { versions, lastHeardAtMs } = report
  const heard =
    lastHeardAtMs === undefined
      ? 'nothing heard yet'
      : `heard ${duration(report.nowMs - lastHeardAtMs)} ago`
  return {
    subject: report.following,
    names: [
      ['Name', report.naming && `/ipns/${report.naming.name}`],
      ['Root', versions.latest?.root],
    ],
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
    details: [['Version', versions.latest?.version.toString()]],
  }
}

function metrics({ lastHeardAtMs, verdict, versions }: Report<FollowStatus>): Metric[] {
  return [
    ['softstate_in_step', verdict.level === 'good', '1 if the latest version heard is handled'],
    ['softstate_last_heard_timestamp_seconds', lastHeardAtMs, 'The last record heard'],
    ['softstate_versions_waiting', versions.waiting, 'Versions queued or being handled'],
    ['softstate_versions_handled_total', versions.handled, 'Versions handled'],
    ['softstate_versions_skipped_total', versions.skipped, 'Versions given up for a newer one'],
    ['softstate_runs_failed_total', versions.failedRuns, 'Runs of the command that failed'],
    ['softstate_duplicates_dropped_total', versions.duplicates, 'Repeats of the latest version'],
    ['softstate_late_dropped_total', versions.late, 'Records of an older version'],
  ]
}

function inspect({ versions: { latest } }: FollowStatus, { cid, path }: Target): CidReport {
  if (cid === undefined || path !== '') {
    return { held: false, summary: 'A follower knows only roots, and nothing inside them.' }
  }
  const held = latest !== undefined && cid.toV1().equals(CID.parse(latest.root).toV1())
  return { cid: `${cid}`, held, summary: held ? SUMMARIES[latest.state] : 'Not the latest root.' }
}

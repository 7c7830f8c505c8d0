import type { VersionState } from '../../apps/follow/types.js'
import { peersMetric, peerVerdictWords } from '../../apps/holder/peer-problems.js'
import type { Follower, FollowStatus } from '../../apps/index.js'
import { parseCid } from '../../runtime/parse-cid.js'
import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { count, counted, duration } from '../../runtime/words.js'
import type { Metric } from '../metrics.js'
import type { CidReport, Report } from '../report.js'
import type { StatusSource } from '../source.js'
import type { Target } from '../target.js'
import { figure, historyPlot, type ViewBody } from '../view.js'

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
  relayed: { value: 'Relayed', note: 'the share is heard through a relay' },
  dht: { value: 'DHT', note: 'the share is not connected; its name is asked for each minute' },
  none: { value: 'None', note: 'the share is out of reach' },
}

export function followSource(follower: Follower): StatusSource<FollowStatus> {
  return {
    command: 'follow',
    status: () => follower.status(),
    verdict: (status) =>
      (status.naming ? nameProblem(status) : linkProblem(status)) ?? versionsVerdict(status),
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
  const { following, peers, link, silent, lastHeardAtMs, peerProblems } = status
  const problem = peerProblems.find((each) =>
    ('peerId' in each ? each.peerId : each.address).endsWith(following),
  )
  if (problem?.type === 'peer-unsuitable') return bad('Not a share', ...peerVerdictWords(problem))
  const [detail, next] = problem
    ? peerVerdictWords(problem)
    : ['The followed peer is not connected.', IS_IT_SHARING]
  if (peers === 0) return bad('Not connected', detail, next)
  if (silent) return bad('Connected, but silent', 'No repeat has come for minutes.', IS_IT_SHARING)
  if (link === 'none' && (problem || lastHeardAtMs !== undefined)) {
    return bad('Connected to relays only', `${detail} No relay has passed on its repeat.`, next)
  }
  if (lastHeardAtMs !== undefined) return undefined
  return waiting(
    'Connected, and listening',
    'No version has been heard yet. A share tells its root as soon as it has read its folder.',
    `If this lasts: ${IS_IT_SHARING}`,
  )
}

/** The same, for a follower of a name. */
function nameProblem({ link, naming, peers, peerProblems }: FollowStatus): Verdict | undefined {
  if (link !== 'none') return undefined
  // One peer's fault is not the cause while another answers that there is no record.
  const isAnswered = peers > 0 && naming?.problem !== undefined
  if (peerProblems.length > 0 && !isAnswered)
    return bad('Not connected', ...peerVerdictWords(peerProblems[0]))
  if (naming?.problem !== undefined) {
    return bad('The name leads nowhere', naming.problem, 'Check the name. It is asked for again.')
  }
  return waiting('Looking the name up', 'No DHT server has answered yet.', 'Wait a moment.')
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
        'Read its output and mend it. The next repeat runs it again.',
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

function metrics({ lastHeardAtMs, verdict, versions, peers }: Report<FollowStatus>): Metric[] {
  const lastHeardAtSeconds = lastHeardAtMs === undefined ? undefined : lastHeardAtMs / 1000
  return [
    ['softstate_in_step', verdict.level === 'good', '1 if the latest version heard is handled'],
    ['softstate_last_heard_timestamp_seconds', lastHeardAtSeconds, 'The last announcement'],
    ['softstate_versions_waiting', versions.waiting, 'Versions queued or being handled'],
    ['softstate_versions_handled_total', versions.handled, 'Versions handled'],
    ['softstate_versions_skipped_total', versions.skipped, 'Versions given up for a newer one'],
    ['softstate_runs_failed_total', versions.failedRuns, 'Runs of the command that failed'],
    ['softstate_duplicates_dropped_total', versions.duplicates, 'Repeats of the latest version'],
    ['softstate_late_dropped_total', versions.late, 'Announcements of an older version'],
    peersMetric(peers),
  ]
}

function inspect({ versions: { latest } }: FollowStatus, { cid, path }: Target): CidReport {
  if (cid === undefined || path !== '') {
    return { held: false, summary: 'A follower knows only roots, and nothing inside them.' }
  }
  const held = latest !== undefined && cid.toV1().equals(parseCid(latest.root)?.toV1())
  return { cid: `${cid}`, held, summary: held ? SUMMARIES[latest.state] : 'Not the latest root.' }
}

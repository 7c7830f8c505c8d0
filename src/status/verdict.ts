import { count, counted } from '../common/words.js'
import type { FollowStatus, ShareStatus } from '../folder/index.js'
import type { Verdict } from './report.js'

/** Is my content findable, and am I keeping up? */
export function shareVerdict(status: ShareStatus): Verdict {
  const { findable, republisher, folder, network, peerProblems } = status
  const { keepingUp, held, announced, overdue, failing } = republisher
  if (!status.ready) return waiting('Not findable yet', 'The folder is being read.')
  if (folder.root === undefined) {
    const detail = `${folder.path} cannot be read. Sharing resumes once it can.`
    return bad('Not served: the folder is gone', detail)
  }
  if (!status.joined && peerProblems.length === 0) {
    return waiting('Not findable yet', 'The first DHT server is being dialled.')
  }
  const { problem } = status.reachability
  if (status.joined && problem !== undefined && problem.cause !== 'no-peers') {
    return problem.cause === 'checking'
      ? waiting('Not findable yet', problem.message)
      : bad('Not findable: others cannot connect', `${problem.message} ${problem.cure}`)
  }
  if (!status.joined || republisher.offline) {
    return bad(
      findable ? 'Findable for now, but offline' : 'Not findable: offline',
      `${whyOffline(status)} Announcing resumes as soon as one answers.`,
    )
  }
  const progress = `${count(announced)} of ${counted(held, 'hash is', 'hashes are')} announced.`
  if (!keepingUp) {
    const { demandPerSecond, allowedPerSecond } = republisher
    return bad(
      findable ? 'Findable, but falling behind' : 'Not all findable, and falling behind',
      demandPerSecond > allowedPerSecond
        ? `The interval needs ${count(demandPerSecond)} hashes a second, and the limit is ${count(allowedPerSecond)}.`
        : `${progress} Overdue: ${count(overdue)}.`,
    )
  }
  if (!findable && failing > 0) {
    return bad('Not all findable', `${progress} No peer accepted ${count(failing)}; trying again.`)
  }
  if (!findable) return waiting('Not all findable yet, but keeping up', progress)
  if (status.delayedBy !== undefined) {
    const detail = `Cannot read ${status.delayedBy}. Nothing is dropped; trying again.`
    return bad('Findable, but behind the disk', detail)
  }
  const { count: leftOut } = status.leftOut
  const gaps =
    leftOut > 0 ? ` Left out: ${counted(leftOut, 'entry', 'entries')} that cannot be shared.` : ''
  const reach = network === 'embedded' ? ' The network is embedded: it ends at this machine.' : ''
  return good('Findable, and keeping up', `Peers have accepted every hash.${gaps}${reach}`)
}

function whyOffline({ peerProblems: [problem] }: ShareStatus): string {
  if (problem === undefined) return 'No DHT server can be reached.'
  return problem.type === 'peer-unsuitable'
    ? `No DHT server is known: ${problem.peerId} ${problem.reason}`
    : `No DHT server can be reached. ${problem.address} failed: ${problem.reason}.`
}

/** Have I got the latest version, and would I hear of the next? */
export function followVerdict(status: FollowStatus): Verdict {
  const { peers, link, silent, lastHeardAtMs, versions } = status
  if (peers === 0) return bad('Not connected', 'The followed peer cannot be reached. Trying again.')
  if (silent) return bad('Connected, but silent', 'No repeat has come for minutes. Is it sharing?')
  if (lastHeardAtMs === undefined) {
    return waiting('Connected, and listening', 'No version has been heard yet.')
  }
  if (link === 'none') {
    return bad(
      'Connected to relays only',
      'The followed peer cannot be reached, and no relay has passed on its repeat. Is it sharing?',
    )
  }
  if (versions.latest?.state === 'unknown') {
    return waiting(
      'Connected, and listening',
      'Only versions older than the latest have been heard.',
    )
  }
  if (versions.latest?.state === 'failed') {
    return bad(
      'Behind: the command failed',
      `${versions.lastFailure}. The next repeat runs it again.`,
    )
  }
  if (versions.latest?.state !== 'handled') {
    return waiting('Catching up', `${counted(versions.waiting, 'version')} to handle.`)
  }
  return good('In step, and keeping up', 'The latest version heard has been handled.')
}

const verdictAt =
  (level: Verdict['level']) =>
  (headline: string, detail: string): Verdict => ({ level, headline, detail })
const good = verdictAt('good')
const waiting = verdictAt('waiting')
const bad = verdictAt('bad')

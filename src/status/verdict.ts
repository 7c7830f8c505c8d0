import { count, counted } from '../common/words.js'
import type { FollowState, ShareState, Verdict } from './report.js'

/** Is my content findable, and am I keeping up? */
export function shareVerdict({ republisher, folder, network }: ShareState): Verdict {
  const { findable, keepingUp, held, announced, overdue, failing } = republisher
  if (folder.root === undefined) {
    return republisher.seeding
      ? waiting('Not findable yet', 'The folder is being read.')
      : bad('Not served: the folder is gone', 'It cannot be read. Sharing resumes once it can.')
  }
  if (republisher.offline) {
    return bad(
      findable ? 'Findable for now, but offline' : 'Not findable: offline',
      'No DHT peer can be reached. Announcing resumes as soon as one can.',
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
  const reach = network === 'embedded' ? ' The network is embedded: it ends at this machine.' : ''
  return good('Findable, and keeping up', `Peers have accepted every hash.${reach}`)
}

/** Have I got the latest version, and would I hear of the next? */
export function followVerdict({ peers, silent, lastHeardAtMs, versions }: FollowState): Verdict {
  if (peers === 0) return bad('Not connected', 'The followed peer cannot be reached. Trying again.')
  if (silent) return bad('Connected, but silent', 'No repeat has come for minutes. Is it sharing?')
  if (lastHeardAtMs === undefined) {
    return waiting('Connected, and listening', 'No version has been heard yet.')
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

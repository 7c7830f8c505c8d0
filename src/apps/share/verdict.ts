import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { count } from '../../runtime/words.js'
import { describeReach, describeSample, holderProblem } from '../holder/verdict.js'
import type { ShareStatus } from './types.js'

/** Is my content findable, and am I keeping up? */
export function shareVerdict(status: ShareStatus): Verdict {
  const { folder, delayedBy, leftOut, naming } = status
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
  if (naming.problem !== undefined) {
    return bad(
      'Behind: the name leads to an older version',
      `The new version cannot be saved: ${naming.problem}.`,
      "Make room on the state folder's disk, or mend that fault. It is tried again.",
    )
  }
  const problem = holderProblem(status)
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
  if (naming.pending) {
    return waiting(
      'Findable, but not by its name yet',
      "The name's new record is on its way to the DHT servers.",
      'Wait a few seconds.',
    )
  }
  const { audit } = status.republisher
  const detail = `Peers have accepted every hash${audit ? `, and ${describeSample(audit)}` : ''}. ${describeReach(status)}`
  if (leftOut.count === 0) return good('Findable, and keeping up', detail)
  const [{ path, reason }] = leftOut.entries
  const others = leftOut.count > 1 ? `, and ${count(leftOut.count - 1)} more` : ''
  return good(
    'Findable, and keeping up',
    `${detail} Left out: ${path} (${reason})${others}.`,
    'Readers do not get what is left out. Mend it, or --exclude it.',
  )
}

import { UNMOUNTED } from '../../files/io/faults.js'
import { EMPTY_FOLDER, MAY_BE_UNMOUNTED } from '../../files/scan/shared-folder.js'
import { BUSY } from '../../files/scan/tree.js'
import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { count } from '../../runtime/words.js'
import { describeReach, describeSample, holderProblem } from '../holder/verdict.js'
import type { ShareStatus } from './types.js'

/** Is my content findable, and am I keeping up? */
export function shareVerdict(status: ShareStatus): Verdict {
  const { folder, delayedBy, leftOut, unreadable, busy, naming } = status
  if (!status.ready && delayedBy !== undefined) {
    return waiting('Not findable yet', `Cannot read ${delayedBy}.`, 'It is tried again.')
  }
  if (!status.ready) {
    return waiting('Not findable yet', `${folder.path} is being read.`, 'Wait until it is hashed.')
  }
  if (folder.root === undefined) {
    return bad(
      `Not served: the folder is ${status.goneBecause === EMPTY_FOLDER ? 'empty' : 'gone'}`,
      `Cannot read ${folder.path}: ${status.goneBecause}.`,
      `${cureForAbsence(status)} Sharing then resumes by itself.`,
    )
  }
  if (unreadable.count > 0) {
    return bad(
      'Not all served: a part cannot be read',
      `Cannot read ${nameFirst(unreadable)}. Mirrors keep their copies, and other changes go out.`,
      'Mount its disk, or make it readable. To delete it from mirrors, remove it or --exclude it.',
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
  const unrested = leftOut.entries.filter(({ reason }) => reason === BUSY)
  if (unrested.length > 0) {
    return bad(
      'Not all served: a file keeps changing',
      `${unrested[0].path} has not rested or is still open for writing${unrested.length > 1 ? `, as with ${count(unrested.length - 1)} more` : ''}. Mirrors keep the last whole state, and other changes go out.`,
      'Let its writer finish, share a snapshot of it, or --exclude it. If it is a log, write it with >>, or name it *.log.',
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
  if (busy.length > 0) {
    return good(
      'Findable, and keeping up',
      `${detail} Overwritten before readers can fetch it: ${busy.slice(0, 3).join(', ')}.`,
      'Readers get the rest. Share a snapshot of a busy file, or --exclude it.',
    )
  }
  if (leftOut.count === 0) return good('Findable, and keeping up', detail)
  return good(
    'Findable, and keeping up',
    `${detail} Left out: ${nameFirst(leftOut)}.`,
    'Readers do not get what is left out. Mend it, or --exclude it.',
  )
}

export function cureForAbsence({ goneBecause }: ShareStatus): string {
  if (goneBecause === BUSY)
    return 'The name still leads to the last version. Let its writer finish.'
  return [EMPTY_FOLDER, UNMOUNTED, MAY_BE_UNMOUNTED].some((cause) => goneBecause?.startsWith(cause))
    ? 'The name still leads to the last version. Put the files back, or pass --allow-empty.'
    : 'Put it back, or make it readable.'
}

function nameFirst({ count: total, entries: [{ path, reason }] }: ShareStatus['leftOut']): string {
  return `${path} (${reason})${total > 1 ? `, and ${count(total - 1)} more` : ''}`
}

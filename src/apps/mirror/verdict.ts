import { describeHeldBack, describeMissing, describeProgress } from '../../files/sync/progress.js'
import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { counted } from '../../runtime/words.js'
import { describeReach, holderProblem } from '../holder/verdict.js'
import { describeBusyWait } from './busy-wait.js'
import type { MirrorStatus } from './types.js'

/** Does the folder hold the newest version, and could a stranger get it from here? */
export function mirrorVerdict(status: MirrorStatus): Verdict {
  const { naming } = status
  const problem = runFailure(status) ?? updateProblem(status) ?? holderProblem(status)
  if (problem) return problem
  if (naming !== undefined && (naming.expiresAtMs ?? 0) <= Date.now()) {
    return bad(
      'In step, but the name has expired',
      "The origin's last signed record is past its life. The root can still be fetched.",
      'Start the share again, which signs a new record.',
    )
  }
  const away = naming && naming.link !== 'direct' ? ' The origin is away, or out of reach.' : ''
  const detail = `The folder holds the newest version that is known. ${describeReach(status)}${away}`
  return good('In step, and findable', detail)
}

function runFailure({ update: { run } }: MirrorStatus): Verdict | undefined {
  if (run?.problem === undefined) return undefined
  return bad('The command failed', run.problem, 'See its output. It is run again within a minute.')
}

function updateProblem(status: MirrorStatus): Verdict | undefined {
  const { folder, naming, update, source } = status
  const { state, progress, missing, heldBack, problem } = update
  if (state === 'starting')
    return waiting('Not in step yet', `${folder.path} is being read.`, 'Wait until it is checked.')
  if (update.run?.state === 'running') {
    const detail = `${folder.root} is in place.`
    return waiting('Running the command', detail, 'Wait: no update is placed until it ends.')
  }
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
  const isOffline = !status.joined || status.cutOff
  if (isOffline && (state === 'resolving' || missing || status.cutOff)) return holderProblem(status)
  if (state === 'resolving') {
    return naming?.problem
      ? bad('Not in step: the name is not found', naming.problem, 'It is looked up again.')
      : waiting('Not in step yet', `${source} is being looked up.`, 'Wait a few seconds.')
  }
  if (update.run?.waitsFor && (!missing || update.latest === folder.root)) {
    return bad(
      'Behind: the command waits for a busy file',
      describeBusyWait(update.run.waitsFor),
      'Let its writer finish. If no release needs it, --ignore it here, or --exclude it there.',
    )
  }
  if (heldBack && (!missing || update.latest === folder.root)) {
    return bad(
      `Behind: ${counted(heldBack.count, 'entry is', 'entries are')} held back`,
      describeHeldBack(heldBack, source),
      "See the origin's status. Let the file rest, make it readable, or --exclude it there.",
    )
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

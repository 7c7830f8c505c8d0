import type { AuditStatus } from '@softstate/core'
import { bad, type Verdict, waiting } from '../../runtime/verdict.js'
import { count, counted, dueIn } from '../../runtime/words.js'
import { peerVerdictWords, refusalVerdict } from './peer-problems.js'
import type { HolderStatus } from './types.js'

const WAIT = 'Wait a few seconds.'

const REPAIRS = {
  hash: 'The missing ones are being sent again.',
  region: 'Their part of the keyspace is being sent again.',
  all: 'Every hash is being sent again.',
}

export const REACHED_FROM: Record<HolderStatus['reachability']['kind'], string> = {
  loopback: 'from this machine only',
  lan: 'from the local network',
  public: 'from the internet',
  punched: 'from the internet, through a punched hole',
  relayed: 'by its group, relayed by the hub',
  'relay-only': 'most readers get no direct path',
  unreachable: 'nobody can connect',
  unknown: 'no peer has told',
}

/** What can keep strangers from finding and fetching what any holder holds. The first that applies is told. */
const CAUSES: Array<(status: HolderStatus) => Verdict | undefined> = [
  ({ peerProblems }) => refusalVerdict(peerProblems),
  ({ refusedBy }) => (refusedBy === undefined ? undefined : recordsRefused(refusedBy)),
  serversProblem,
  reachabilityProblem,
  ({ republisher }) => auditProblem(republisher.audit),
  paceProblem,
]

/** A command's verdict is this, between the causes that are its own. */
export function holderProblem(status: HolderStatus): Verdict | undefined {
  return CAUSES.map((cause) => cause(status)).find((problem) => problem !== undefined)
}

/** The last sentence of a good verdict. */
export function describeReach({ network, reachability }: HolderStatus): string {
  return network === 'embedded'
    ? 'The network is embedded: it ends at this machine.'
    : `It can be reached ${REACHED_FROM[reachability.kind]}.`
}

/** Such as `4 of 4 sampled hashes were found`. */
export function describeSample({ found, sampled }: Pick<AuditStatus, 'found' | 'sampled'>): string {
  return `${count(found)} of ${counted(sampled, 'sampled hash was', 'sampled hashes were')} found`
}

export function recordsRefused(peerId: string): Verdict {
  return bad(
    'Not all findable: records are refused',
    `The DHT server ${peerId} answers, and does not keep the records, as a hub does at a limit.`,
    "Raise the limit that the hub's status names, or announce fewer blocks with --provide. They are sent again.",
  )
}

function serversProblem(status: HolderStatus): Verdict | undefined {
  const { findable, joined, cutOff, republisher, reachability, peerProblems } = status
  if (!joined && peerProblems.length === 0) {
    return waiting('Not findable yet', 'The first DHT server is being dialled.', WAIT)
  }
  const hasPeers = reachability.problem?.cause !== 'no-peers'
  if (joined && hasPeers && !cutOff && !republisher.offline) return undefined
  const headline = findable ? 'Findable for now, but offline' : 'Not findable: offline'
  const [detail, next] =
    peerProblems.length > 0
      ? peerVerdictWords(peerProblems[0])
      : [
          'No DHT server answers.',
          "Check this machine's network. Announcing resumes as soon as one does.",
        ]
  const direct = " This node's own address still works, for readers that can connect to it."
  return bad(headline, republisher.held > 0 ? detail + direct : detail, next)
}

function reachabilityProblem({ reachability }: HolderStatus): Verdict | undefined {
  const { kind, problem } = reachability
  if (problem === undefined) return undefined
  const { cause, message, cure } = problem
  if (cause === 'checking') return waiting('Not findable yet', message, cure)
  if (kind === 'unknown') return bad('Not known to be reachable', message, cure)
  return bad('Not findable: others cannot connect', message, cure)
}

export function auditProblem(audit: AuditStatus | undefined): Verdict | undefined {
  if (audit?.verdict === 'unanswered') {
    return bad(
      'Not known to be findable',
      'DHT servers took the records, and none answers when it is asked for them.',
      "They are asked again. If this lasts, check this machine's network, or add another --peer.",
    )
  }
  if (audit?.verdict !== 'missing') return undefined
  const { repairing, repairAtMs } = audit
  const sample = `${describeSample(audit)}.`
  if (repairAtMs !== undefined) {
    return bad(
      'Not all findable: servers drop the records',
      `${sample} Earlier repairs did not last.`,
      `Check that the DHT servers have room for records, or add another --peer. The next repair is due ${dueIn(repairAtMs - Date.now())}.`,
    )
  }
  return bad(
    'Not all findable: records were lost',
    `DHT servers have lost records, as they may at a restart. ${sample}`,
    `Wait for the repair. ${REPAIRS[repairing ?? 'hash']}`,
  )
}

function paceProblem({ findable, republisher }: HolderStatus): Verdict | undefined {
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

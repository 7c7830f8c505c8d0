import type { PeerProblem } from '../../net/node/membership.js'
import { ADVICE_ON_REFUSAL } from '../../runtime/secret.js'
import { bad, type Verdict } from '../../runtime/verdict.js'

/** The system and libp2p tell these faults apart only in their messages. */
const DIAL_FAULTS: Array<[sign: RegExp, cause: string, next: string]> = [
  [
    /ECONNREFUSED/,
    'nothing listens on that port',
    'Start that peer, or correct the port in its address.',
  ],
  [
    /does not match expected remote identity|Expected remote peer/,
    'the node there has another peer id',
    'Copy the address anew from that node, with the peer id that it has now.',
  ],
  [/ENOTFOUND|EAI_AGAIN|ENODATA/, 'its host name is not found', 'Check the name, and your DNS.'],
  [
    /E(HOST|NET)UNREACH/,
    'no route leads to that host',
    "Check this machine's network, and the host in the address.",
  ],
  [
    /timed? ?out/i,
    'it does not answer in time',
    'Check that the peer runs, and that no firewall drops its port.',
  ],
]

/** Why a peer that the user named is of no use, and what to do about it. */
export function explainPeer(problem: PeerProblem): { cause: string; next: string } {
  if (problem.type === 'peer-unsuitable') {
    const [, served] = problem.reason.match(/It serves (\/[^\s,]*[^\s,.])/) ?? []
    return { cause: `${problem.peerId} ${problem.reason}`, next: adviceOn(problem.reason, served) }
  }
  if (problem.isRefusal) {
    return { cause: `cannot join ${problem.address} (${problem.reason})`, next: ADVICE_ON_REFUSAL }
  }
  const [, cause = problem.reason, next = 'Check that a libp2p node runs at that address.'] =
    DIAL_FAULTS.find(([sign]) => sign.test(problem.reason)) ?? []
  return { cause: `cannot reach ${problem.address} (${cause})`, next }
}

function adviceOn(reason: string, served: string | undefined): string {
  if (served === '/ipfs/kad/1.0.0') return 'To join that DHT, which is public, pass --public.'
  if (served !== undefined) return `To join that DHT, pass --protocol ${served}.`
  return reason.includes('no share')
    ? 'Give the address that `share` prints after "softstate follow".'
    : 'Give --peer the address of a DHT server, such as a hub or a Kubo node.'
}

/** As `explainPeer`, in whole sentences. */
export function peerVerdictWords(problem: PeerProblem): [detail: string, next: string] {
  const { cause, next } = explainPeer(problem)
  const detail = cause.replace(/^cannot/, 'Cannot').replace(/\.?$/, '.')
  return [detail, problem.type === 'peer-unreachable' ? `${next} Dialling goes on.` : next]
}

/** Bad even while other peers serve, since the node's secret is not that of the whole group. */
export function refusalVerdict(problems: PeerProblem[]): Verdict | undefined {
  const refusal = problems.find((each) => each.type === 'peer-unreachable' && each.isRefusal)
  return refusal && bad('Refused: the secret does not fit', ...peerVerdictWords(refusal))
}

import type { Scope } from '../addresses.js'
import type { PunchCounts } from './hole-puncher.js'
import type { Stability } from './port-mapping.js'
import type { PortState, Proof } from './port-tester.js'

/** With this many readers lost and none served, the router is not what it seemed. */
const FAILURES_THAT_TELL = 5

/** The first five mean that the node's own network can fetch from it. */
export const REACHABILITY_KINDS = [
  'loopback',
  'lan',
  'public',
  'punched',
  'relayed',
  'relay-only',
  'unreachable',
  'unknown',
] as const
export type ReachabilityKind = (typeof REACHABILITY_KINDS)[number]

export type ReachabilityCause = keyof typeof PROBLEMS

export interface ReachabilityProblem {
  cause: ReachabilityCause
  /** The cause, as a sentence for people. */
  message: string
  /** What to do about it, as a sentence. */
  cure: string
}

/** Plain data, which survives JSON. */
export interface ReachabilityStatus {
  kind: ReachabilityKind
  /** Whether a stranger on the node's own network can get a direct connection, or a member one that carries files. */
  reachable: boolean
  /** Present exactly when `reachable` is false. */
  problem?: ReachabilityProblem
  /** What the node tells its peers. Each ends in its peer id. */
  addresses: string[]
  /** The IP address at which peers on the internet see the node. */
  outsideHost?: string
  /** The peer ids of the relays whose addresses it announces. */
  relays: string[]
  punches: PunchCounts
  /** In a closed group: how many peers are connected only through a hub. */
  relayedPeers?: number
}

/** All that the verdict depends on. */
interface Findings {
  /** How far away the farthest connected peer is. */
  peers: Scope | undefined
  /** How far the node's listeners reach, or the addresses that it was told to announce. */
  listeners: Scope | undefined
  /** Undefined unless it was told what to announce, which leaves no place for relays. */
  declared: Proof | undefined
  /** Whether it may use any of its peers as a relay. */
  mayRelay: boolean
  /** As peers on its own network find it. */
  port: PortState
  /** Undefined until a peer on the internet has told. */
  mapping: { stability: Stability; isOwnHost: boolean } | undefined
  relays: number
  /** Its relays carry files, as a closed group's hub does. */
  isMember?: boolean
  /** It has yet to do what it can: open a listener for a hub, learn its mapping, or ask relays. */
  isPreparing: boolean
  /** Peers that dialled in have brought it to the limit at which libp2p refuses the next. */
  isFull: boolean
  punches: PunchCounts
}

const FORWARD =
  'Forward a TCP port to this node on the router and listen on it, or use a public host.'
const JOIN_CLOSED_HUB = 'Or join a closed hub, which carries the files.'

const PROBLEMS = {
  'no-peers': [
    'unknown',
    'No peer is connected, so nobody can tell whether this node can be reached.',
    "Check the network and the peers' addresses.",
  ],
  checking: [
    'unknown',
    'Peers are being asked whether this node can be reached.',
    'Wait a few seconds.',
  ],
  unconfirmed: [
    'unknown',
    'This node has a public address, but no connected peer will test whether it is open.',
    'Join through a hub, or through another peer that offers AutoNAT.',
  ],
  'outside-unknown': [
    'unknown',
    'No peer could tell this node its outside address.',
    'Join through a peer that this node can dial over TCP.',
  ],
  'punch-untested': [
    'unknown',
    'The router changes ports, and one peer cannot tell whether a hole can be punched through it.',
    'Fetch once from another network, which will tell, or join through a second peer.',
  ],
  'not-listening': [
    'unreachable',
    'This node has no address at which its peers could reach it.',
    'Listen on /ip4/0.0.0.0/tcp/0, or join through a hub.',
  ],
  'announced-address-closed': [
    'unreachable',
    'Peers could not connect to the address that this node was told to announce.',
    'Open or forward that port, or announce nothing and let the node find its own way.',
  ],
  'announced-address-unproven': [
    'unknown',
    'Nothing has come in at the address that this node was told to announce, not even a dial of its own.',
    'Check that the address leads to the port that this node listens on. The first reader that comes by it settles it.',
  ],
  'port-closed': [
    'unreachable',
    "The hub could not connect to this node's port, so a firewall keeps the local network out.",
    "Listen on a fixed port, and allow incoming TCP to it in this machine's firewall.",
  ],
  'connections-full': [
    'unreachable',
    'This node has as many connections as it allows, so new readers are refused.',
    'Wait for readers to leave, or spread them over a mirror. A `ulimit -n` under 600 lowers the limit.',
  ],
  'no-relay': [
    'unreachable',
    'A router or firewall keeps readers out, and no connected peer will relay for this node.',
    `${FORWARD} Or join through a hub.`,
  ],
  'ports-randomised': [
    'relay-only',
    'The router gives each connection another port, so no hole can be punched: only readers that listen on a public address can fetch.',
    `${FORWARD} ${JOIN_CLOSED_HUB}`,
  ],
  'punches-fail': [
    'relay-only',
    'Readers arrive through the relays, but no hole could be punched for any of them.',
    `${FORWARD} ${JOIN_CLOSED_HUB}`,
  ],
} satisfies Record<string, [ReachabilityKind, message: string, cure: string]>

/** These keep out only a direct connection. */
const MENDED_BY_CARRYING: ReadonlyArray<ReachabilityKind | ReachabilityCause> = [
  'outside-unknown',
  'punch-untested',
  'not-listening',
  'port-closed',
  'ports-randomised',
  'punches-fail',
]

/** Whether the node has peers and has heard from them, so that its addresses are what they will be. */
export function isDecided({ problem }: ReachabilityStatus): boolean {
  return problem?.cause !== 'no-peers' && problem?.cause !== 'checking'
}

type Verdict = Pick<ReachabilityStatus, 'kind' | 'reachable' | 'problem'>

export function verdictOn(findings: Findings): Verdict {
  const outcome = outcomeOf(findings)
  if (findings.isMember && findings.relays > 0 && MENDED_BY_CARRYING.includes(outcome)) {
    return { kind: 'relayed', reachable: true }
  }
  if (!(outcome in PROBLEMS)) return { kind: outcome as ReachabilityKind, reachable: true }
  return notReachable(outcome as ReachabilityCause)
}

export function stoppedStatus(): ReachabilityStatus {
  const punches = { succeeded: 0, failed: 0 }
  return { ...notReachable('no-peers'), addresses: [], relays: [], punches }
}

function notReachable(cause: ReachabilityCause): Verdict {
  const [kind, message, cure] = PROBLEMS[cause]
  return { kind, reachable: false, problem: { cause, message, cure } }
}

function outcomeOf(findings: Findings): ReachabilityKind | ReachabilityCause {
  const { peers, listeners, declared, mayRelay, port, mapping, relays, punches } = findings
  const isOpenToOthers = listeners === 'lan' || listeners === 'internet'
  if (peers === undefined) return 'no-peers'
  if (findings.isPreparing) return 'checking'
  if (findings.isFull) return 'connections-full'
  if (peers !== 'internet') {
    if (!isOpenToOthers && (peers !== 'loopback' || listeners !== 'loopback'))
      return 'not-listening'
    if (port === 'closed') return declared ? 'announced-address-closed' : 'port-closed'
    return doubtAbout(declared) ?? (isOpenToOthers ? 'lan' : 'loopback')
  }
  if (declared !== undefined) {
    if (listeners !== 'internet') return 'not-listening'
    if (port === 'checking' && mapping !== undefined) return 'checking'
    if (port === 'closed') return 'announced-address-closed'
    if (port === 'open') return 'public'
    // A dial to the host's own address passes no firewall.
    if (declared === 'own-dial' && mapping?.isOwnHost) return 'unconfirmed'
    return doubtAbout(declared) ?? 'public'
  }
  if (!isOpenToOthers && !mayRelay) return 'not-listening'
  if (mapping === undefined) return 'outside-unknown'
  if (port === 'open') return 'public'
  if (relays > 0) {
    if (mapping.stability === 'random') return 'ports-randomised'
    const neverWorks = punches.succeeded === 0 && punches.failed >= FAILURES_THAT_TELL
    if (neverWorks) return 'punches-fail'
    return mapping.stability === 'stable' ? 'punched' : 'punch-untested'
  }
  if (port === 'checking') return 'checking'
  return port === 'unanswered' && mapping.isOwnHost && isOpenToOthers ? 'unconfirmed' : 'no-relay'
}

function doubtAbout(declared: Proof | undefined): ReachabilityCause | undefined {
  if (declared === 'checking') return 'checking'
  return declared === 'none' ? 'announced-address-unproven' : undefined
}

import { HOST_USES } from '../../apps/hub/hosts.js'
import type { Hub, HubStatus } from '../../apps/hub/index.js'
import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { count, counted, duration, size } from '../../runtime/words.js'
import type { Figure, Metric, Report, StatusSource, Table, ViewBody } from '../types.js'
import { addressLine, describeGroup, figure, historyPlot } from '../view.js'

/** A refused sender tries again within this time. */
const REFUSAL_MATTERS_MS = 15 * 60_000

export const SCOPE_WORDS: Record<HubStatus['scope'], [reach: string, next?: string]> = {
  internet: ['It gives out a public address.'],
  lan: [
    'Only the local network can reach its address.',
    'If a public address leads to this host, give it with --announce.',
  ],
  loopback: [
    'Only this machine can reach it.',
    'For other machines, give --listen /ip4/0.0.0.0/tcp/4001.',
  ],
}

export function hubSource(hub: Hub): StatusSource<HubStatus> {
  return {
    command: 'hub',
    status: () => hub.status(),
    verdict,
    view,
    metrics,
    totals() {
      const { recordsAccepted, recordsRefused } = hub.status()
      return { succeeded: recordsAccepted, failed: recordsRefused }
    },
  }
}

function verdict(status: HubStatus): Verdict {
  const { lastRefusal, limits, relay, peers, connections, fullHosts } = status
  if (!status.ready) return waiting('Not serving yet', 'The hub is starting.', 'Wait a moment.')
  const full = (limit: keyof typeof limits, effect: string, also = ''): Verdict =>
    bad(
      'Serving, but at a limit',
      `${effect}: ${limit} is ${count(limits[limit])}.`,
      `If these are your group's, restart with a higher --limit ${limit}=<number>${also}.`,
    )
  if (lastRefusal !== undefined && Date.now() - lastRefusal.atMs < REFUSAL_MATTERS_MS) {
    const ago = duration(Date.now() - lastRefusal.atMs)
    return full(lastRefusal.limit, `A record from ${lastRefusal.host} was refused ${ago} ago`)
  }
  if (relay.reservations >= limits.reservations) {
    return full('reservations', 'No more nodes can be relayed for')
  }
  if (relay.fullHosts.length > 0) {
    return full('reservationsPerHost', `No more nodes at ${relay.fullHosts[0]} can be relayed for`)
  }
  if (connections >= limits.connections) {
    return full('connections', 'No more peers can connect', ', and `ulimit -n` at twice that')
  }
  if (fullHosts.length > 0) {
    return full('connectionsPerHost', `No more peers at ${fullHosts[0]} can connect`)
  }
  const [reach, next] = SCOPE_WORDS[status.scope]
  return good('Serving', `${counted(peers, 'peer is', 'peers are')} connected. ${reach}`, next)
}

function view(report: Report<HubStatus>): ViewBody {
  const { limits, relay, addresses } = report
  const toCopy = report.closedGroup ? 0 : 1
  const used = (label: string, value: number, limit: number): Figure =>
    figure(label, value, `of at most ${count(limit)}`, limit)
  return {
    subject: report.peerId,
    names: addresses.slice(0, toCopy).map(addressLine),
    figures: [
      used('Connections', report.connections, limits.connections),
      used('Provider records', report.records, limits.records),
      used('Providers', report.providers, limits.providers),
      used('Names', report.names, limits.names),
      used('Relayed for', relay.reservations, limits.reservations),
      figure(
        'Records refused',
        report.recordsRefused,
        `and ${counted(relay.refusedReservations, 'place')} at the relay`,
      ),
      ...(report.closedGroup ? groupFigures(report) : []),
    ],
    plots: [historyPlot('Records received', 'stored', report.history)],
    tables: [hostsTable(report), peersTable(report)],
    details: [
      ['Group', describeGroup(report.closedGroup)],
      ['Protocol', report.protocol],
      ['Addresses tested', count(relay.dialBacks)],
      ...addresses.slice(toCopy).map(addressLine),
    ],
  }
}

function groupFigures({ peersRefused, lastRefusedHost, relay, limits }: HubStatus): Figure[] {
  const last = lastRefusedHost === undefined ? '' : `; the last from ${lastRefusedHost}`
  const open = counted(relay.circuits, 'connection')
  return [
    figure('Peers refused', peersRefused, `tries with a missing, wrong or outdated secret${last}`),
    {
      label: 'Relayed',
      value: size(relay.relayedBytes),
      note: `${open} now, within ${size(limits.relayBytesPerSecond)}/s`,
    },
  ]
}

function hostsTable({ hosts, limits }: HubStatus): Table {
  return {
    title: 'Hosts, nearest to a limit first',
    columns: ['Host', 'Connections', 'Records', 'Providers', 'Names', 'Relayed for'],
    rows: hosts.map((use) => [
      { value: use.host },
      ...HOST_USES.map((kind) => {
        const limit = limits[`${kind}PerHost`]
        return {
          value: `${count(use[kind])} of ${count(limit)}`,
          fraction: Math.min(use[kind] / limit, 1),
        }
      }),
    ]),
  }
}

function peersTable({ hosts }: HubStatus): Table {
  const rows = hosts.flatMap(({ host, peers }) =>
    peers.map((id) => [{ value: host }, { value: id }]),
  )
  return { title: 'Connected peers', columns: ['Host', 'Peer id'], rows }
}

function metrics(report: Report<HubStatus>): Metric[] {
  const { reservations, refusedReservations, dialBacks, circuits, relayedBytes } = report.relay
  return [
    ['softstate_hub_connections', report.connections, 'Open connections'],
    ['softstate_hub_records', report.records, 'Provider records held'],
    ['softstate_hub_providers', report.providers, 'Peers that have provider records'],
    ['softstate_hub_names', report.names, 'Name records held'],
    ['softstate_hub_records_accepted_total', report.recordsAccepted, 'Provider records stored'],
    ['softstate_hub_records_refused_total', report.recordsRefused, 'Records past a limit'],
    ['softstate_hub_reservations', reservations, 'Nodes that are relayed for'],
    ['softstate_hub_reservations_refused_total', refusedReservations, 'Requests past a limit'],
    ['softstate_hub_dial_backs_total', dialBacks, 'AutoNAT requests'],
    [
      'softstate_hub_peers_refused_total',
      report.peersRefused,
      'Connections with a missing, wrong or outdated secret',
    ],
    ['softstate_hub_circuits', circuits, 'Relayed connections'],
    ['softstate_hub_relayed_bytes_total', relayedBytes, 'Bytes that they carried'],
  ]
}

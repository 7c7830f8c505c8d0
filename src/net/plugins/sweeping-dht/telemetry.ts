import type { TypedEventTarget } from '@libp2p/interface'
import type { KadDHTComponents, KadDHTInit } from '@libp2p/kad-dht'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { RepublisherEvent } from '@softstate/core'
import { REACHABILITY_KINDS } from '../../nat/status.js'
import type { SweepEvents, SweepStatus } from './sweep-api.js'

const BAD_NEWS: ReadonlyArray<RepublisherEvent['type']> = ['repair', 'overloaded']

/** Turns what the Republisher reports into libp2p's log lines, metrics and events. */
export function telemetry(
  { logger, metrics }: KadDHTComponents,
  { logPrefix = 'libp2p:kad-dht', metricsPrefix = 'libp2p_kad_dht' }: KadDHTInit,
  events: TypedEventTarget<SweepEvents>,
  status: () => SweepStatus | undefined,
): { onAddresses(addresses: Multiaddr[]): void; onEvent(event: RepublisherEvent): void } {
  const log = logger.forComponent(`${logPrefix}:sweep`)
  const records = metrics?.registerCounterGroup(`${metricsPrefix}_sweep_records_total`, {
    label: 'result',
    help: 'Provider records sent, one for each CID and receiver',
  })
  const faults = metrics?.registerCounterGroup(`${metricsPrefix}_sweep_faults_total`, {
    label: 'source',
    help: 'Failed lookups, and failed reads and writes of the stores',
  })
  const repairs = metrics?.registerCounterGroup(`${metricsPrefix}_sweep_repairs_total`, {
    label: 'scope',
    help: 'Times that an audit had a CID, a region or everything sent again',
  })
  metrics?.registerMetricGroup(`${metricsPrefix}_sweep_audit`, {
    label: 'figure',
    help: 'CIDs lately asked for as a stranger would, and when; absent until the first audit',
    calculate(): Record<string, number> {
      const audit = status()?.audit
      if (audit?.atMs === undefined) return {}
      const { sampled, found, thin, atMs } = audit
      return { sampled, found, thin, timestamp_seconds: atMs / 1000 }
    },
  })
  metrics?.registerMetricGroup(`${metricsPrefix}_sweep_keys`, {
    label: 'state',
    help: 'CIDs that the node provides',
    calculate() {
      const { held = 0, announced = 0, overdue = 0, inFlight = 0, failing = 0 } = status() ?? {}
      return { held, announced, overdue, in_flight: inFlight, failing }
    },
  })
  metrics?.registerMetricGroup(`${metricsPrefix}_sweep_replicas`, {
    label: 'statistic',
    help: 'Peers that accepted each of the CIDs sent lately; absent until this run has sent one',
    calculate(): Record<string, number> {
      const median = status()?.medianReplicas
      return median === undefined ? {} : { median }
    },
  })
  metrics?.registerMetricGroup(`${metricsPrefix}_sweep_reachability`, {
    label: 'kind',
    help: '1 for the way in which the node is reachable; absent without that service',
    calculate(): Record<string, number> {
      const present = status()?.reachability?.kind
      // Every kind, since a label that is left out keeps its last value.
      const kinds = present === undefined ? [] : REACHABILITY_KINDS
      return Object.fromEntries(kinds.map((kind) => [kind, Number(kind === present)]))
    },
  })
  metrics?.registerMetricGroup(`${metricsPrefix}_sweep_health`, {
    label: 'check',
    help: '1 if the check passes, otherwise 0',
    calculate() {
      const { findable = false, keepingUp = false } = status() ?? {}
      return { findable: Number(findable), keeping_up: Number(keepingUp) }
    },
  })
  return {
    onEvent(event) {
      if (event.type === 'sent') {
        if (event.accepted > 0) records?.increment({ accepted: event.accepted })
        if (event.failed > 0) records?.increment({ failed: event.failed })
      }
      if (event.type === 'fault') faults?.increment({ [event.source]: 1 })
      if (event.type === 'repair') repairs?.increment({ [event.scope]: 1 })
      const isBad = 'error' in event ? event.error !== undefined : BAD_NEWS.includes(event.type)
      const write = isBad ? log.error : event.type === 'sent' ? log.trace : log
      write('%o', event)
      events.safeDispatchEvent(event.type, { detail: event })
    },
    onAddresses(addresses) {
      log('announcing at new addresses: %s', addresses.join(' '))
      events.safeDispatchEvent('addresses', { detail: addresses })
    },
  }
}

import { Counter, Gauge, Registry } from 'prom-client'
import type { FollowReport, Report, ShareReport } from './report.js'

export const METRICS_CONTENT_TYPE = Registry.PROMETHEUS_CONTENT_TYPE

/** A name that ends in `_total` is a counter. A metric with no value is left out. */
type Metric = [name: string, value: number | boolean | undefined, help: string]

export function toMetrics(report: Report): Promise<string> {
  const registry = new Registry()
  const own = report.command === 'share' ? shareMetrics(report) : followMetrics(report)
  for (const [name, value, help] of [...own, ...instanceMetrics(report)]) {
    if (value === undefined) continue
    const options = { name, help, registers: [registry] }
    if (name.endsWith('_total')) new Counter(options).inc(Number(value))
    else new Gauge(options).set(Number(value))
  }
  if (report.command === 'share') {
    const gauge = new Gauge({
      name: 'softstate_recent_hashes',
      help: 'Of the hashes last sent, how many were accepted by this many peers',
      labelNames: ['replicas'],
      registers: [registry],
    })
    for (const [replicas, hashes] of report.republisher.replicas.entries()) {
      gauge.set({ replicas }, hashes)
    }
  }
  return registry.metrics()
}

function instanceMetrics({ peers, process, uptimeMs }: Report): Metric[] {
  return [
    ['softstate_peers', peers, 'Connected peers'],
    ['softstate_uptime_seconds', uptimeMs / 1000, 'Time since the start'],
    ['softstate_active_handles', process.handles, 'Open sockets, watchers, pipes and requests'],
    ['softstate_active_timers', process.timers, 'Timers that keep the process alive'],
    ['process_resident_memory_bytes', process.rssBytes, 'Resident memory'],
    ['nodejs_heap_size_used_bytes', process.heapUsedBytes, 'JavaScript heap in use'],
    ['nodejs_external_memory_bytes', process.externalBytes, 'Buffers outside the heap'],
  ]
}

function shareMetrics({ findable, republisher: status, folder, feed }: ShareReport): Metric[] {
  return [
    ['softstate_findable', findable, '1 if the folder is served and every hash has a live record'],
    ['softstate_keeping_up', status.keepingUp, '1 if due hashes go out in good time'],
    ['softstate_offline', status.offline, '1 if no DHT peer can be reached'],
    ['softstate_hashes_held', status.held, 'Hashes held'],
    ['softstate_hashes_announced', status.announced, 'Held hashes that a peer accepted'],
    ['softstate_hashes_overdue', status.overdue, 'Hashes past their due time'],
    ['softstate_hashes_in_flight', status.inFlight, 'Hashes being sent'],
    ['softstate_hashes_failing', status.failing, 'Hashes that no peer accepted, to be retried'],
    ['softstate_receivers', status.receivers, 'Peers that accepted a record in the last cycle'],
    ['softstate_records_accepted_total', status.recordsAccepted, 'Records that a peer accepted'],
    ['softstate_records_failed_total', status.recordsFailed, 'Records refused or not confirmed'],
    ['softstate_demand_hashes_per_second', status.demandPerSecond, 'The rate that a cycle needs'],
    ['softstate_allowed_hashes_per_second', status.allowedPerSecond, 'The rate limit'],
    ['softstate_sweep_position_ratio', status.sweepPosition, 'Where the sweep is in the keyspace'],
    ['softstate_folder_files', folder.files, 'Files shared'],
    ['softstate_folder_bytes', folder.bytes, 'Size of the files shared'],
    ['softstate_followers', feed.followers, 'Connected peers that follow the folder'],
  ]
}

function followMetrics({ lastHeardAtMs, verdict, versions }: FollowReport): Metric[] {
  const lastHeardAtSeconds = lastHeardAtMs === undefined ? undefined : lastHeardAtMs / 1000
  return [
    ['softstate_in_step', verdict.level === 'good', '1 if the latest version heard is handled'],
    ['softstate_last_heard_timestamp_seconds', lastHeardAtSeconds, 'The last announcement'],
    ['softstate_versions_waiting', versions.waiting, 'Versions queued or being handled'],
    ['softstate_versions_handled_total', versions.handled, 'Versions handled'],
    ['softstate_versions_skipped_total', versions.skipped, 'Versions given up for a newer one'],
    ['softstate_runs_failed_total', versions.failedRuns, 'Runs of the command that failed'],
    ['softstate_duplicates_dropped_total', versions.duplicates, 'Repeats of the latest version'],
    ['softstate_late_dropped_total', versions.late, 'Announcements of an older version'],
    ['softstate_ids_forgotten_early_total', versions.forgottenEarly, 'Ids evicted by the cap'],
  ]
}

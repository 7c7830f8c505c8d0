import { Counter, Gauge, Registry } from 'prom-client'
import type { Metric, Report, StatusSource } from './types.js'

export const METRICS_CONTENT_TYPE = Registry.PROMETHEUS_CONTENT_TYPE

export function toMetrics(report: Report, source: StatusSource): Promise<string> {
  const own = source.metrics(report)
  const registry = new Registry()
  for (const [name, value, help, labels = {}] of [...own, ...instanceMetrics(report)]) {
    if (value === undefined) continue
    const Kind = name.endsWith('_total') ? Counter : Gauge
    const options = { name, help, labelNames: Object.keys(labels), registers: [registry] }
    const metric = (registry.getSingleMetric(name) ?? new Kind(options)) as Gauge
    metric.inc(labels, Number(value) / (name.endsWith('_seconds') ? 1000 : 1))
  }
  return registry.metrics()
}

function instanceMetrics({ verdict, peers, process, uptimeMs }: Report): Metric[] {
  return [
    ['softstate_healthy', verdict.level !== 'bad', '1 unless the verdict is bad'],
    ['softstate_peers', peers, 'Connected peers'],
    ['softstate_uptime_seconds', uptimeMs, 'Time since the start'],
    ['softstate_active_handles', process.handles, 'Open sockets, watchers, pipes and requests'],
    ['softstate_active_timers', process.timers, 'Timers that keep the process alive'],
    ['process_resident_memory_bytes', process.rssBytes, 'Resident memory'],
    ['nodejs_heap_size_used_bytes', process.heapUsedBytes, 'JavaScript heap in use'],
    ['nodejs_external_memory_bytes', process.externalBytes, 'Buffers outside the heap'],
  ]
}

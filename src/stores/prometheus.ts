import type { Inbox, InboxStats } from '@softstate/core'
import { requireMethods, withDefaults } from '@softstate/core/internal'
import { Counter, Gauge, Histogram, type Registry } from 'prom-client'

export interface InboxMetricsOptions {
  /** The `inbox` label, which tells the Inboxes of one registry apart. Default: `'default'`. */
  name?: string
}

type Watched = Pick<Inbox, 'observe' | 'stats'>
/** A registry of any copy of `prom-client`. */
type AnyRegistry = { registerMetric(metric: never): void; getSingleMetric(name: string): unknown }

interface Metrics {
  inboxes: Map<string, Watched>
  calls: Histogram
  handlers: Histogram
}

const CALLS = 'softstate_inbox_call_seconds'
const BUCKETS = [1e-4, 2.5e-4, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120]
const OUTCOMES = {
  handled: 'handled',
  duplicate: 'duplicates',
  busy: 'busy',
  failed: 'failed',
} as const

/** By the histogram that stands for them in a registry, which may be cleared. */
const known = new WeakMap<object, Metrics>()

/**
 * Shows an Inbox's counts and latencies in a `prom-client` registry. Returns a function that takes
 * them out again.
 *
 * @example
 * import { register } from 'prom-client'
 * registerInboxMetrics(inbox, register, { name: 'orders' })
 */
export function registerInboxMetrics(
  inbox: Watched,
  registry: AnyRegistry,
  options: InboxMetricsOptions = {},
): () => void {
  requireMethods('inbox', inbox, ['observe', 'stats'])
  requireMethods('registry', registry, ['registerMetric', 'getSingleMetric'])
  const { name } = withDefaults({ name: 'default' }, options)
  const { inboxes, calls, handlers } =
    known.get(registry.getSingleMetric(CALLS) as object) ?? addMetrics(registry as Registry)
  if (inboxes.has(name)) throw new RangeError(`The registry has an Inbox named '${name}' already`)
  inboxes.set(name, inbox)
  const labels = { inbox: name }
  for (const histogram of [calls, handlers]) histogram.zero(labels)
  const stop = inbox.observe(({ durationMs, handlerMs }) => {
    calls.observe(labels, durationMs / 1000)
    if (handlerMs !== undefined) handlers.observe(labels, handlerMs / 1000)
  })
  return () => {
    stop()
    if (inboxes.get(name) !== inbox) return
    inboxes.delete(name)
    for (const histogram of [calls, handlers]) histogram.remove(labels)
  }
}

function addMetrics(registry: Registry): Metrics {
  const inboxes = new Map<string, Watched>()
  const common = { registers: [registry], labelNames: ['inbox'] }
  const collecting = (
    read: (stats: InboxStats) => [value: number | undefined, labels?: object][],
  ) =>
    function collect(this: Counter | Gauge): void {
      this.reset()
      for (const [inbox, watched] of inboxes) {
        for (const [value, labels] of read(watched.stats())) {
          if (value !== undefined) this.inc({ inbox, ...labels }, value)
        }
      }
    }
  new Counter({
    ...common,
    name: 'softstate_inbox_messages_total',
    help: 'Messages, by outcome',
    labelNames: ['inbox', 'outcome'],
    collect: collecting((stats) =>
      Object.entries(OUTCOMES).map(([outcome, count]) => [stats[count], { outcome }]),
    ),
  })
  const figures: [name: string, help: string, read: (stats: InboxStats) => number | undefined][] = [
    ['evicted_live_total', 'Live ids that the cap evicted', (stats) => stats.evictedLive],
    ['in_flight', 'Calls that have not settled', (stats) => stats.inFlight],
    ['ids_in_memory', 'Ids that this process holds', (stats) => stats.totalTracked],
    [
      'capacity_used_ratio',
      'Of the cap or the memory limit',
      ({ capacityUsedPercent: percent }) => (percent === undefined ? undefined : percent / 100),
    ],
  ]
  for (const [name, help, read] of figures) {
    const collect = collecting((stats) => [[read(stats)]])
    const metric = { ...common, name: `softstate_inbox_${name}`, help, collect }
    if (name.endsWith('_total')) new Counter(metric)
    else new Gauge(metric)
  }
  const histogram = (name: string, help: string): Histogram =>
    new Histogram({ ...common, name, help, buckets: BUCKETS })
  const metrics = {
    inboxes,
    calls: histogram(CALLS, 'Time of a call, with its waits, its handler and the store'),
    handlers: histogram('softstate_inbox_handler_seconds', 'Time in a handler'),
  }
  known.set(metrics.calls, metrics)
  return metrics
}

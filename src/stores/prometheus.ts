import type { Inbox, InboxStats, Outbox, OutboxStats } from '@softstate/core'
import { requireMethods, withDeadline, withDefaults } from '@softstate/core/internal'
import { Counter, Gauge, Histogram, type Registry } from 'prom-client'

export interface InboxMetricsOptions {
  /** The `inbox` label, which tells the Inboxes of one registry apart. Default: `'default'`. */
  name?: string
}

export interface OutboxMetricsOptions {
  /** The `outbox` label, which tells the Outboxes of one registry apart. Default: `'default'`. */
  name?: string
}

type WatchedOutbox = Pick<Outbox, 'observe' | 'stats'>
type Watched = Pick<Inbox, 'observe' | 'stats'>
/** A registry of any copy of `prom-client`. */
type AnyRegistry = { registerMetric(metric: never): void; getSingleMetric(name: string): unknown }

interface Metrics {
  inboxes: Map<string, Watched>
  calls: Histogram
  handlers: Histogram
}

interface OutboxMetrics {
  outboxes: Map<string, WatchedOutbox>
  sends: Counter
  durations: Histogram
}

const SENDS = 'softstate_outbox_sends_total'
const SEND_OUTCOMES = ['sent', 'failed', 'dead']
/** Well within a scrape's default of 10 seconds. */
const STATS_TIMEOUT_MS = 3000
const CALLS = 'softstate_inbox_call_seconds'
const BUCKETS = [1e-4, 2.5e-4, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120]
const OUTCOMES = {
  handled: 'handled',
  duplicate: 'duplicates',
  busy: 'busy',
  failed: 'failed',
} as const

/** By the metric that stands for them in a registry, which may be cleared. */
const known = new WeakMap<object, Metrics>()
const knownOutboxes = new WeakMap<object, OutboxMetrics>()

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

/**
 * Shows an Outbox's backlog, which all its processes share, and this process's sends in a `prom-client`
 * registry. Each scrape asks the store once. Returns a function that takes them out again.
 *
 * @example
 * import { register } from 'prom-client'
 * registerOutboxMetrics(outbox, register, { name: 'orders' })
 */
export function registerOutboxMetrics(
  outbox: WatchedOutbox,
  registry: AnyRegistry,
  options: OutboxMetricsOptions = {},
): () => void {
  requireMethods('outbox', outbox, ['observe', 'stats', 'deliver'])
  requireMethods('registry', registry, ['registerMetric', 'getSingleMetric'])
  const { name } = withDefaults({ name: 'default' }, options)
  const { outboxes, sends, durations } =
    knownOutboxes.get(registry.getSingleMetric(SENDS) as object) ??
    addOutboxMetrics(registry as Registry)
  if (outboxes.has(name)) throw new RangeError(`The registry has an Outbox named '${name}' already`)
  outboxes.set(name, outbox)
  const labels = { outbox: name }
  durations.zero(labels)
  for (const outcome of SEND_OUTCOMES) sends.inc({ ...labels, outcome }, 0)
  const stop = outbox.observe(({ outcome, durationMs }) => {
    sends.inc({ ...labels, outcome })
    durations.observe(labels, durationMs / 1000)
  })
  return () => {
    stop()
    if (outboxes.get(name) !== outbox) return
    outboxes.delete(name)
    durations.remove(labels)
    for (const outcome of SEND_OUTCOMES) sends.remove({ ...labels, outcome })
  }
}

function addOutboxMetrics(registry: Registry): OutboxMetrics {
  const outboxes = new Map<string, WatchedOutbox>()
  const registers = [registry]
  const statsOf = sharedStats()
  function gauge(
    name: string,
    help: string,
    read: (stats: OutboxStats | undefined) => [value: number | undefined, labels?: object][],
    moreLabels: string[] = [],
  ): void {
    async function collect(this: Gauge): Promise<void> {
      const all = await Promise.all(
        [...outboxes].map(async ([outbox, watched]) => ({ outbox, stats: await statsOf(watched) })),
      )
      this.reset()
      for (const { outbox, stats } of all) {
        for (const [value, labels] of read(stats)) {
          if (value !== undefined) this.set({ outbox, ...labels }, value)
        }
      }
    }
    const labelNames = ['outbox', ...moreLabels]
    new Gauge({ registers, name: `softstate_outbox_${name}`, help, labelNames, collect })
  }
  gauge(
    'messages',
    'Stored messages, by state',
    (stats) => (['pending', 'dead'] as const).map((state) => [stats?.[state], { state }]),
    ['state'],
  )
  gauge('oldest_age_seconds', 'Age of the oldest pending message', (stats) => [
    [stats && stats.oldestAgeMs / 1000],
  ])
  gauge('store_up', 'Whether the store answered this scrape', (stats) => [[stats ? 1 : 0]])
  const metrics = {
    outboxes,
    sends: new Counter({
      registers,
      name: SENDS,
      help: 'Sends of this process, by outcome',
      labelNames: ['outbox', 'outcome'],
    }),
    durations: new Histogram({
      registers,
      name: 'softstate_outbox_send_seconds',
      help: 'Time in a send',
      labelNames: ['outbox'],
      buckets: BUCKETS,
    }),
  }
  knownOutboxes.set(metrics.sends, metrics)
  return metrics
}

/**
 * Those who ask while an Outbox is answering share that answer. A store that fails or is slow gives
 * undefined, since an error here would cost the scrape every other metric too.
 */
function sharedStats(): (outbox: WatchedOutbox) => Promise<OutboxStats | undefined> {
  const asking = new Map<WatchedOutbox, Promise<OutboxStats>>()
  const deadline = { timeoutMs: STATS_TIMEOUT_MS, what: 'stats' }
  return (outbox) => {
    const answer = asking.get(outbox) ?? outbox.stats().finally(() => asking.delete(outbox))
    asking.set(outbox, answer)
    return withDeadline(deadline, () => answer).catch(() => undefined)
  }
}

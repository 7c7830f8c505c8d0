import type { Inbox, Outbox, OutboxStats } from '@softstate/core'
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

/** A registry of any copy of `prom-client`. */
type AnyRegistry = { registerMetric(metric: never): void; getSingleMetric(name: string): unknown }

/** A figure with a label has a value for each of the label's. One that is undefined is left out. */
type Reading = number | undefined | Record<string, number | undefined>
type Read = () => Reading | Promise<Reading>

/** Well within a scrape's default of 10 seconds. */
const STATS_DEADLINE = { timeoutMs: 3000, what: 'stats' }
const BUCKETS = [1e-4, 2.5e-4, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120]

/** For each figure in a registry, which may be cleared: how each Inbox or Outbox is read, by its name. */
const readers = new WeakMap<object, Map<string, Read>>()

/**
 * Shows an Inbox's counts and latencies in a `prom-client` registry. Returns a function that takes
 * them out again.
 *
 * @example
 * import { register } from 'prom-client'
 * registerInboxMetrics(inbox, register, { name: 'orders' })
 */
export function registerInboxMetrics(
  inbox: Pick<Inbox, 'observe' | 'stats'>,
  registry: AnyRegistry,
  options: InboxMetricsOptions = {},
): () => void {
  requireMethods('inbox', inbox, ['observe', 'stats'])
  const { figure, histogram, leave } = enrol('Inbox', registry, options)
  const outcomes = (): Reading => {
    const { handled, duplicates, busy, failed } = inbox.stats()
    return { handled, duplicate: duplicates, busy, failed }
  }
  figure('messages_total', 'Messages, by outcome', outcomes, 'outcome')
  figure('evicted_live_total', 'Live ids that the cap evicted', () => inbox.stats().evictedLive)
  figure('in_flight', 'Calls that have not settled', () => inbox.stats().inFlight)
  figure('ids_in_memory', 'Ids that this process holds', () => inbox.stats().totalTracked)
  figure('capacity_used_ratio', 'Of the cap or the memory limit', () => {
    const percent = inbox.stats().capacityUsedPercent
    return percent && percent / 100
  })
  const onCall = histogram(
    'call_seconds',
    'Time of a call, with its waits, its handler and the store',
  )
  const onHandler = histogram('handler_seconds', 'Time in a handler')
  const stop = inbox.observe(({ durationMs, handlerMs }) => {
    onCall(durationMs)
    if (handlerMs !== undefined) onHandler(handlerMs)
  })
  return () => leave(stop)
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
  outbox: Pick<Outbox, 'observe' | 'stats'>,
  registry: AnyRegistry,
  options: OutboxMetricsOptions = {},
): () => void {
  requireMethods('outbox', outbox, ['observe', 'stats', 'deliver'])
  const { figure, histogram, leave } = enrol('Outbox', registry, options)
  let asking: Promise<OutboxStats> | undefined
  /** The figures share one answer. An error here would cost the scrape every other metric too. */
  function fromStats(read: (stats: OutboxStats) => Reading, withNoAnswer?: number): Read {
    return () => {
      const answer = asking ?? outbox.stats().finally(() => (asking = undefined))
      asking = answer
      return withDeadline(STATS_DEADLINE, () => answer).then(read, () => withNoAnswer)
    }
  }
  const states = fromStats(({ pending, dead }) => ({ pending, dead }))
  const age = fromStats(({ oldestAgeMs }) => oldestAgeMs / 1000)
  const isUp = fromStats(() => 1, 0)
  const sends = { sent: 0, failed: 0, dead: 0 }
  figure('messages', 'Stored messages, by state', states, 'state')
  figure('oldest_age_seconds', 'Age of the oldest pending message', age)
  figure('store_up', 'Whether the store answered this scrape', isUp)
  figure('sends_total', 'Sends of this process, by outcome', () => sends, 'outcome')
  const onSend = histogram('send_seconds', 'Time in a send')
  const stop = outbox.observe(({ outcome, durationMs }) => {
    sends[outcome]++
    onSend(durationMs)
  })
  return () => leave(stop)
}

/** Adds one Inbox or Outbox to the metrics that all of its kind share in a registry. The first makes them. */
function enrol(kind: 'Inbox' | 'Outbox', registry: AnyRegistry, options: { name?: string }) {
  requireMethods('registry', registry, ['registerMetric', 'getSingleMetric'])
  const { name: member } = withDefaults({ name: 'default' }, options)
  const key = kind.toLowerCase()
  const registers = [registry as Registry]
  const removals: Array<() => void> = []

  function figure(suffix: string, help: string, read: Read, label?: string): void {
    const name = `softstate_${key}_${suffix}`
    const members = readers.get(registry.getSingleMetric(name) as object) ?? new Map<string, Read>()
    if (members.has(member))
      throw new RangeError(`The registry has an ${kind} named '${member}' already`)
    async function collect(this: Counter | Gauge): Promise<void> {
      const all = await Promise.all(
        [...members].map(async ([each, read]) => [each, await read()] as const),
      )
      this.reset()
      for (const [each, reading] of all) {
        for (const [part, value] of Object.entries(
          typeof reading === 'object' ? reading : { reading },
        )) {
          if (value !== undefined) this.inc({ [key]: each, ...(label && { [label]: part }) }, value)
        }
      }
    }
    if (!readers.has(registry.getSingleMetric(name) as object)) {
      const Kind = name.endsWith('_total') ? Counter : Gauge
      const labelNames = label ? [key, label] : [key]
      readers.set(new Kind({ name, help, labelNames, registers, collect }), members)
    }
    members.set(member, read)
    removals.push(() => members.delete(member))
  }

  function histogram(suffix: string, help: string): (durationMs: number) => void {
    const name = `softstate_${key}_${suffix}`
    const labels = { [key]: member }
    const metric =
      (registry.getSingleMetric(name) as Histogram | undefined) ??
      new Histogram({ name, help, labelNames: [key], registers, buckets: BUCKETS })
    metric.zero(labels)
    removals.push(() => metric.remove(labels))
    return (durationMs) => metric.observe(labels, durationMs / 1000)
  }

  function leave(stopObserving: () => void): void {
    stopObserving()
    for (const remove of removals.splice(0)) remove()
  }

  return { figure, histogram, leave }
}

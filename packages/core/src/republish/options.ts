import { requireCount, requireDelay, requireMethods, withDefaults } from '../common/options.js'
import { jitterTiming } from '../schedule/jitter-timing.js'
import { checkTiming, type RepublishTiming } from '../schedule/timing.js'
import type { Clock, Holdings, Network, ProgressStore } from './ports.js'
import type { RepublisherEvent } from './reports.js'

const systemClock: Clock = {
  now: () => Date.now(),
  setTimer(callback, delayMs) {
    const timer = setTimeout(callback, delayMs)
    return () => clearTimeout(timer)
  },
}

export interface RepublisherOptions {
  holdings: Holdings
  network: Network
  /** Default: `jitterTiming()`. */
  timing?: RepublishTiming
  /** Lets a restart resume. Without it, each start announces everything anew. */
  progress?: ProgressStore
  onEvent?: (event: RepublisherEvent) => void
  /** The most records in one send. Default: 256. */
  batchSize?: number
  /** Default: 64. */
  maxConcurrentSends?: number
  /** The most due hashes on their way at once, which bounds working memory. Default: 32,768. */
  maxInFlight?: number
  /** The most added hashes on their way at once. More cause a new snapshot. Default: 10,000. */
  maxQueuedEvents?: number
  /** The deadline of a send, of the last save and, roughly, of a coverage read. Default: 30 s. */
  sendTimeoutMs?: number
  /** Default: 2 min. */
  lookupTimeoutMs?: number
  /** How often the origin is listed again. Default: 1 h. */
  rescanIntervalMs?: number
  /** The longest gap between two audits, if the network port can audit. Default: 4 min. */
  auditIntervalMs?: number
  clock?: Clock
  random?: () => number
}

type WithoutDefault = 'progress' | 'onEvent'
export type RepublisherSettings = Required<Omit<RepublisherOptions, WithoutDefault>> &
  Pick<RepublisherOptions, WithoutDefault>

export function resolveOptions(options: RepublisherOptions): RepublisherSettings {
  const settings = withDefaults<RepublisherSettings>(
    {
      holdings: options.holdings,
      network: options.network,
      timing: jitterTiming(),
      progress: undefined,
      onEvent: undefined,
      batchSize: 256,
      maxConcurrentSends: 64,
      maxInFlight: 32_768,
      maxQueuedEvents: 10_000,
      sendTimeoutMs: 30_000,
      lookupTimeoutMs: 120_000,
      rescanIntervalMs: 3_600_000,
      auditIntervalMs: 240_000,
      clock: systemClock,
      random: Math.random,
    },
    options,
  )
  requireMethods('holdings', settings.holdings, ['coverage'])
  requireMethods('network', settings.network, ['receivers', 'send'])
  checkProgress(settings.progress)
  checkTiming(settings.timing)
  for (const name of [
    'batchSize',
    'maxConcurrentSends',
    'maxInFlight',
    'maxQueuedEvents',
  ] as const) {
    requireCount(name, settings[name])
  }
  for (const name of [
    'sendTimeoutMs',
    'lookupTimeoutMs',
    'rescanIntervalMs',
    'auditIntervalMs',
  ] as const) {
    requireDelay(name, settings[name])
  }
  return settings
}

export function checkProgress(progress: ProgressStore | undefined): void {
  if (progress !== undefined) requireMethods('progress', progress, ['cursor', 'accepted', 'save'])
}

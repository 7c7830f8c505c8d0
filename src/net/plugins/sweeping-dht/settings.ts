import { InvalidParametersError } from '@libp2p/interface'
import type { KadDHTInit } from '@libp2p/kad-dht'
import type { RepublisherOptions } from '@softstate/core'
import { requireDelay, type TimingOptions } from '@softstate/core/internal'
import type { NetworkFigures } from '../../dht/network.js'
import {
  type AnnouncingBlockstore,
  WatchedBlockstore,
} from '../blockstore/announcing-blockstore.js'

const RUNTIME_FIGURES = [
  'batchSize',
  'maxConcurrentSends',
  'maxInFlight',
  'sendTimeoutMs',
  'rescanIntervalMs',
  'auditIntervalMs',
] as const
const NETWORK_FIGURES = ['addressSettleMs', 'regionTtlMs', 'replyTimeoutMs', 'queryTimeoutMs']
const PROVIDER_FIGURES = new Set([...RUNTIME_FIGURES, ...NETWORK_FIGURES])

type RuntimeFigures = Pick<RepublisherOptions, (typeof RUNTIME_FIGURES)[number]>

/** The figures of `sweepTiming`, `Republisher` and `kademliaNetwork`, and three of its own. */
export interface SweepInit extends TimingOptions, RuntimeFigures, NetworkFigures {
  /** The most records in one send. Default: 1,000, since each costs both sides a round trip. */
  batchSize?: number
  /** How long a `provide` without a signal waits. Default: 3 minutes. */
  provideTimeoutMs?: number
  /** How long the node's addresses must stay the same before a change counts. Default: 5 s. */
  addressSettleMs?: number
  /** Tells apart networks that share a protocol. Under a new name, everything is announced anew. */
  networkName?: string
}

export interface SweepingDHTInit extends KadDHTInit {
  /** From `announcingBlockstore`. Without it, only what is passed to `provide` is announced. */
  blockstore?: AnnouncingBlockstore
  sweep?: SweepInit
}

export interface Settings {
  blocks: WatchedBlockstore | undefined
  provideTimeoutMs: number
  networkName: string
  provider: RuntimeFigures & NetworkFigures & Pick<SweepInit, 'addressSettleMs'>
  timing: TimingOptions
}

/** Deals the settings out to the parts that they belong to, each of which checks its own. */
export function settingsFrom({ blockstore, sweep = {} }: SweepingDHTInit): Settings {
  if (blockstore !== undefined && !(blockstore instanceof WatchedBlockstore)) {
    throw new InvalidParametersError('blockstore must come from announcingBlockstore()')
  }
  const { provideTimeoutMs = 180_000, networkName = '', ...rest } = sweep
  requireDelay('provideTimeoutMs', provideTimeoutMs)
  const figures = Object.entries(rest)
  return {
    blocks: blockstore,
    provideTimeoutMs,
    networkName,
    provider: Object.fromEntries(figures.filter(([name]) => PROVIDER_FIGURES.has(name))),
    timing: Object.fromEntries(figures.filter(([name]) => !PROVIDER_FIGURES.has(name))),
  }
}

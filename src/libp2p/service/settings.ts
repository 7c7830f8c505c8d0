import { InvalidParametersError } from '@libp2p/interface'
import type { KadDHTInit } from '@libp2p/kad-dht'
import type { RepublisherOptions } from '@softstate/core'
import { LONGEST_TIMER_MS, requireInRange, type TimingOptions } from '@softstate/core/internal'
import { WINDOW_RECORDS } from '../kademlia/record-sender.js'
import type { KademliaNetworkOptions } from '../kademlia-network.js'
import { type AnnouncingBlockstore, WatchedBlockstore } from './announcing-blockstore.js'

type NetworkFigures = Pick<
  KademliaNetworkOptions,
  'regionTtlMs' | 'replyTimeoutMs' | 'queryTimeoutMs'
>
type RuntimeFigures = Pick<
  RepublisherOptions,
  'batchSize' | 'maxConcurrentSends' | 'maxInFlight' | 'sendTimeoutMs' | 'rescanIntervalMs'
>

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
  addressSettleMs: number
  networkName: string
  network: NetworkFigures
  runtime: RuntimeFigures
  timing: TimingOptions
}

/** Deals the settings out to the parts that they belong to, each of which checks its own. */
export function settingsFrom({ blockstore, sweep = {} }: SweepingDHTInit): Settings {
  if (blockstore !== undefined && !(blockstore instanceof WatchedBlockstore)) {
    throw new InvalidParametersError('blockstore must come from announcingBlockstore()')
  }
  const { provideTimeoutMs = 180_000, addressSettleMs = 5_000, networkName = '', ...rest } = sweep
  const { regionTtlMs, replyTimeoutMs, queryTimeoutMs, ...others } = rest
  const {
    batchSize = WINDOW_RECORDS,
    maxConcurrentSends,
    maxInFlight,
    sendTimeoutMs,
    rescanIntervalMs,
    ...timing
  } = others
  requireInRange('provideTimeoutMs', provideTimeoutMs, 1, LONGEST_TIMER_MS)
  requireInRange('addressSettleMs', addressSettleMs, 0, LONGEST_TIMER_MS)
  return {
    blocks: blockstore,
    provideTimeoutMs,
    addressSettleMs,
    networkName,
    network: { regionTtlMs, replyTimeoutMs, queryTimeoutMs },
    runtime: { batchSize, maxConcurrentSends, maxInFlight, sendTimeoutMs, rescanIntervalMs },
    timing,
  }
}

import { realpath } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import type { Multiaddr } from '@multiformats/multiaddr'
import { jitterTiming, type RepublishTiming, sweepTiming } from '@softstate/core'
import { requireChoice } from '@softstate/core/internal'
import { parseAnnounceAddress, parseListenAddress } from '../../net/addresses.js'
import { kademliaPosition } from '../../net/dht/keyspace.js'
import { chooseNetwork, type NetworkChoice, refuseAllButNetwork } from '../../net/node/network.js'
import { type AccessOptions, checkAccess } from '../../runtime/group-key.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import type { HolderSettings } from './types.js'

const SHORTEST_PERIOD_MS = 1_000
/** What Kademlia servers do, whichever timing is chosen. */
const KADEMLIA_TIMING = {
  recordLifetimeMs: 48 * 3_600_000,
  replicas: 20,
  receiverRate: 'unlimited',
} as const

/** The settings, checked and with their defaults. Making it starts nothing and writes nothing. */
export interface HolderPlan {
  stateDir: string
  network: NetworkChoice
  access: AccessOptions
  listen: Multiaddr[]
  /** Whether `listen` is the user's, and not a default. */
  isListenChosen: boolean
  announce: Multiaddr[]
  timing: RepublishTiming
  /** A share's address that the user named besides the network's. */
  origin?: Multiaddr
}

/** Give it what is left of a command's settings: it refuses any other. The default `stateDir` is the command's. */
export function planHolder(
  settings: HolderSettings,
  timing = chooseTiming('sweep', undefined),
): Omit<HolderPlan, 'stateDir'> {
  const { listen: given, announce = [], stateDir, open, closed, newSecret, ...rest } = settings
  const listen =
    given === undefined ? [`/ip4/${rest.public ? '0.0.0.0' : '127.0.0.1'}/tcp/0`] : given
  refuseAllButNetwork(rest)
  requireShapes({ listen, announce })
  if (stateDir === '') throw new InvalidOptionsError((name) => `${name('stateDir')} needs a folder`)
  const network = chooseNetwork(settings)
  const access = checkAccess(settings, network.secret)
  if ((closed || newSecret) && network.kind !== 'embedded' && network.secret === undefined) {
    throw new InvalidOptionsError(
      (name) =>
        `${name(closed ? 'closed' : 'newSecret')} cannot go with an open network. Join a closed hub, or give no network.`,
    )
  }
  return {
    network,
    access,
    listen: [...new Set(listen)].map(parseListenAddress),
    isListenChosen: given !== undefined,
    announce: announce.map(parseAnnounceAddress),
    timing,
  }
}

export function requirePeriod(option: string, periodMs: number): void {
  if (typeof periodMs === 'number' && periodMs >= SHORTEST_PERIOD_MS) return
  throw new InvalidOptionsError((name) => `${name(option)} must be at least 1s`)
}

export function chooseTiming(
  kind: 'sweep' | 'jitter',
  intervalMs: number | undefined,
): RepublishTiming {
  requireChoice('timing', kind, ['sweep', 'jitter'])
  if (intervalMs !== undefined) requirePeriod('intervalMs', intervalMs)
  try {
    return kind === 'jitter'
      ? jitterTiming({ ...KADEMLIA_TIMING, intervalMs })
      : sweepTiming({ ...KADEMLIA_TIMING, intervalMs, position: kademliaPosition })
  } catch (cause) {
    const advice = `With ${kind} timing, give at most ${kind === 'jitter' ? '38h' : '47h'}.`
    throw new InvalidOptionsError(
      (name) =>
        `That ${name('intervalMs')} would let records lapse, since peers keep them for 48h. ${advice}`,
      { cause },
    )
  }
}

/** Resolves the symbolic links in as much of a path as exists. */
export async function realPathOnceMade(path: string): Promise<string> {
  const absolute = resolve(path)
  return realpath(absolute).catch(async (error) => {
    if (dirname(absolute) === absolute) throw error
    return join(await realPathOnceMade(dirname(absolute)), basename(absolute))
  })
}

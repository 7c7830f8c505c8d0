import { constants } from 'node:fs'
import { access, realpath, stat } from 'node:fs/promises'
import { basename, dirname, join, resolve, sep } from 'node:path'
import type { Multiaddr } from '@multiformats/multiaddr'
import { jitterTiming, type RepublishTiming, sweepTiming } from '@softstate/core'
import { refuseUnknown, requireChoice } from '@softstate/core/internal'
import { SPECIAL_FILE } from '../../files/io/faults.js'
import { ownOutputFiles } from '../../files/scan/own-output.js'
import { Selection } from '../../files/scan/selection.js'
import { parseAnnounceAddress, parseListenAddress } from '../../net/addresses.js'
import { kademliaPosition } from '../../net/dht/keyspace.js'
import { chooseNetwork, type NetworkChoice } from '../../net/node/network.js'
import { describeSystemError } from '../../runtime/errors.js'
import { IDENTITY_FILE } from '../../runtime/identity.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { shareStateFolder, userStateFolder } from '../../runtime/locations.js'
import { PROVIDE_CHOICES, type ProvideChoice } from './provided-blocks.js'
import type { ShareSettings } from './types.js'

const SHORTEST_PERIOD_MS = 1_000
const LONGEST_SETTLE_MS = 3_600_000
const DAY_MS = 24 * 3_600_000
/** What Kademlia servers do, whichever timing is chosen. */
const KADEMLIA_TIMING = {
  recordLifetimeMs: 48 * 3_600_000,
  replicas: 20,
  receiverRate: 'unlimited',
} as const

/** The settings, checked and with their defaults. Making it starts nothing and writes nothing. */
export interface SharePlan {
  /** Absolute, and through the symbolic links that the user named. */
  path: string
  realPath: string
  selection: Selection
  stateDir: string
  network: NetworkChoice
  listen: Multiaddr[]
  /** Whether `listen` is the user's, and not a default. */
  isListenChosen: boolean
  announce: Multiaddr[]
  timing: RepublishTiming
  provide: ProvideChoice
  nameLifetimeMs: number
  rescanIntervalMs: number
  settleMs: number
}

export async function planShare(directory: string, settings: ShareSettings): Promise<SharePlan> {
  const { peers, public: isPublic, protocol, hidden, exclude, intervalMs, ...others } = settings
  const {
    listen = [`/ip4/${isPublic ? '0.0.0.0' : '127.0.0.1'}/tcp/0`],
    announce = [],
    timing = 'sweep',
    provide = 'all',
    nameLifetimeMs = 30 * DAY_MS,
    rescanIntervalMs = 300_000,
    settleMs = 2_000,
    stateDir: givenStateDir,
    ...unknown
  } = others
  refuseUnknown(unknown)
  requireShapes({ peers, exclude, listen, announce }, { public: isPublic, hidden })
  requirePeriod('rescanIntervalMs', rescanIntervalMs)
  if (!(typeof settleMs === 'number' && settleMs >= 0 && settleMs <= LONGEST_SETTLE_MS)) {
    throw new InvalidOptionsError((name) => `${name('settleMs')} must be from 0 to 1h`)
  }
  requireChoice('provide', provide, PROVIDE_CHOICES)
  requirePeriod('nameLifetimeMs', nameLifetimeMs)
  if (nameLifetimeMs > 3_653 * DAY_MS) {
    throw new InvalidOptionsError((name) => `${name('nameLifetimeMs')} must be at most 10y`)
  }
  if (exclude?.includes(''))
    throw new InvalidOptionsError((name) => `${name('exclude')} needs a glob`)
  if (givenStateDir === '')
    throw new InvalidOptionsError((name) => `${name('stateDir')} needs a folder`)
  const node = {
    network: chooseNetwork({ peers, public: isPublic, protocol }),
    listen: [...new Set(listen)].map(parseListenAddress),
    isListenChosen: settings.listen !== undefined,
    announce: announce.map(parseAnnounceAddress),
    timing: chooseTiming(timing, intervalMs),
    provide,
    nameLifetimeMs: Math.ceil(nameLifetimeMs),
  }

  const realPath = await findFolder(directory)
  const path = await pathAsGiven(directory, realPath)
  const stateDir = await realPathOnceMade(givenStateDir ?? shareStateFolder(path))
  if (stateDir === realPath) {
    throw new InvalidOptionsError(
      (name) =>
        `${name('stateDir')} must not be the shared folder itself. A folder inside it will do.`,
    )
  }
  const userState = await realPathOnceMade(userStateFolder())
  if ((realPath + sep).startsWith(userState + sep)) {
    throw new Error(`Cannot share "${directory}": it holds softstate's own state`)
  }
  // A relative `exclude` is read from the real working directory, so a link in `directory` stays so.
  const selection = new Selection(resolve(directory) === realPath ? path : directory, {
    hidden,
    exclude,
    privatePaths: [stateDir, userState, ...(await ownOutputFiles())],
    privatePrefixes: [IDENTITY_FILE],
  })
  if (selection.onlyFile !== undefined) {
    if (realPath.startsWith(stateDir + sep) || !selection.includes(selection.onlyFile)) {
      throw new Error(
        `Cannot share "${directory}": it is excluded, or softstate's own state or log`,
      )
    }
  }
  return { ...node, path, realPath, selection, stateDir, settleMs, rescanIntervalMs }
}

function requirePeriod(option: string, periodMs: number): void {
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

/** A shell that entered a folder through a link keeps the link in `PWD`. The process does not. */
async function pathAsGiven(directory: string, realPath: string): Promise<string> {
  for (const path of [resolve(process.env.PWD ?? '', directory), resolve(directory)]) {
    // `PWD` may be out of date, and `..` after a link leads elsewhere than it reads.
    if ((await realpath(path).catch(() => undefined)) === realPath) return path
  }
  return realPath
}

async function findFolder(directory: string): Promise<string> {
  try {
    const folder = await realpath(directory)
    const stats = await stat(folder)
    if (!stats.isDirectory() && !stats.isFile()) throw new Error(SPECIAL_FILE)
    await access(folder, constants.R_OK | (stats.isDirectory() ? constants.X_OK : 0))
    return folder
  } catch (cause) {
    const isMissing = (cause as NodeJS.ErrnoException).code === 'ENOENT'
    const reason = isMissing ? 'there is no such folder or file' : describeSystemError(cause)
    throw new Error(`Cannot share "${directory}": ${reason}`, { cause })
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

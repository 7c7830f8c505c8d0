import { constants } from 'node:fs'
import { access, realpath, stat } from 'node:fs/promises'
import { basename, dirname, join, resolve, sep } from 'node:path'
import type { Multiaddr } from '@multiformats/multiaddr'
import { jitterTiming, type RepublishTiming, sweepTiming } from '@softstate/core'
import type { ShareFlags } from '../../cli/commands/share.js'
import { UsageError } from '../../cli/output.js'
import { kademliaPosition } from '../../libp2p/keyspace.js'
import { parseAnnounceAddress, parseListenAddress } from '../../libp2p/node/addresses.js'
import { chooseNetwork, type NetworkChoice } from '../../libp2p/node/network.js'
import { describeFault } from '../disk/faults.js'
import { ownOutputFiles } from '../disk/own-output.js'
import { Selection } from '../disk/selection.js'
import { IDENTITY_FILE } from '../state/identity.js'
import { shareStateFolder, userStateFolder } from '../state/state-folder.js'

const SHORTEST_PERIOD_MS = 1_000
/** What Kademlia servers do, whichever timing is chosen. */
const KADEMLIA = {
  recordLifetimeMs: 48 * 3_600_000,
  replicas: 20,
  receiverRate: 'unlimited',
} as const

/** The flags, checked and with their defaults. Making it starts nothing and writes nothing. */
export interface SharePlan {
  selection: Selection
  stateFolder: string
  network: NetworkChoice
  listen: Multiaddr[]
  announce: Multiaddr[]
  timing: RepublishTiming
  rescanIntervalMs: number
}

export async function planShare(directory: string, flags: ShareFlags): Promise<SharePlan> {
  const network = chooseNetwork(flags)
  const defaultListen = `/ip4/${flags.public ? '0.0.0.0' : '127.0.0.1'}/tcp/0`
  const listen = [...new Set(flags.listen ?? [defaultListen])].map(parseListenAddress)
  const announce = (flags.announce ?? []).map(parseAnnounceAddress)
  const timing = chooseTiming(flags)
  if (flags.rescan < SHORTEST_PERIOD_MS) throw new UsageError('--rescan must be at least 1s')
  if (flags.exclude?.includes('')) throw new UsageError('--exclude needs a glob')
  if (flags.state === '') throw new UsageError('--state needs a folder')

  const folder = await findFolder(directory)
  const stateFolder = await realPathOnceMade(flags.state ?? shareStateFolder(folder))
  if (stateFolder === folder) {
    throw new UsageError(
      '--state must not be the shared folder itself. A folder inside it will do.',
    )
  }
  const userState = await realPathOnceMade(userStateFolder())
  if ((folder + sep).startsWith(userState + sep)) {
    throw new Error(`Cannot share "${directory}": it holds softstate's own state`)
  }
  const selection = new Selection(directory, {
    hidden: flags.hidden,
    exclude: flags.exclude,
    privatePaths: [stateFolder, userState, ...(await ownOutputFiles())],
    privatePrefixes: [IDENTITY_FILE],
  })
  return {
    selection,
    stateFolder,
    network,
    listen,
    announce,
    timing,
    rescanIntervalMs: flags.rescan,
  }
}

function chooseTiming({ timing, interval: intervalMs }: ShareFlags): RepublishTiming {
  if (intervalMs !== undefined && intervalMs < SHORTEST_PERIOD_MS) {
    throw new UsageError('--interval must be at least 1s')
  }
  try {
    return timing === 'jitter'
      ? jitterTiming({ ...KADEMLIA, intervalMs })
      : sweepTiming({ ...KADEMLIA, intervalMs, position: kademliaPosition })
  } catch (cause) {
    const longest = timing === 'jitter' ? '38h' : '47h'
    const problem = 'That --interval would let records lapse, since peers keep them for 48h'
    throw new UsageError(`${problem}. With ${timing} timing, give at most ${longest}.`, { cause })
  }
}

async function findFolder(directory: string): Promise<string> {
  try {
    const folder = await realpath(directory)
    if (!(await stat(folder)).isDirectory()) throw new Error('it is not a folder')
    await access(folder, constants.R_OK | constants.X_OK)
    return folder
  } catch (cause) {
    const isMissing = (cause as NodeJS.ErrnoException).code === 'ENOENT'
    const reason = isMissing ? 'there is no such folder' : describeFault(cause)
    throw new Error(`Cannot share "${directory}": ${reason}`, { cause })
  }
}

/** Resolves the symbolic links in as much of a path as exists. */
async function realPathOnceMade(path: string): Promise<string> {
  const absolute = resolve(path)
  return realpath(absolute).catch(async (error) => {
    if (dirname(absolute) === absolute) throw error
    return join(await realPathOnceMade(dirname(absolute)), basename(absolute))
  })
}

import { constants } from 'node:fs'
import { access, realpath, stat } from 'node:fs/promises'
import { resolve } from 'node:path'
import { requireChoice } from '@softstate/core/internal'
import { MODES } from '../../content/unixfs/modes.js'
import { SPECIAL_FILE } from '../../files/io/faults.js'
import { isWithin } from '../../files/io/mounts.js'
import { ownOutputFiles } from '../../files/scan/own-output.js'
import { Selection } from '../../files/scan/selection.js'
import { describeSystemError } from '../../runtime/errors.js'
import { GROUP_KEY_FILE } from '../../runtime/group-key.js'
import { IDENTITY_FILE } from '../../runtime/identity.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { shareStateFolder, userStateFolder } from '../../runtime/locations.js'
import {
  chooseTiming,
  type HolderPlan,
  planHolder,
  realPathOnceMade,
  requirePeriod,
} from '../holder/plan.js'
import { PROVIDE_CHOICES } from './provided-blocks.js'
import type { ShareSettings } from './types.js'

const LONGEST_SETTLE_MS = 3_600_000
const DAY_MS = 24 * 3_600_000

type Defaulted = 'allowEmpty' | 'provide' | 'nameLifetimeMs' | 'rescanIntervalMs' | 'settleMs'

/** The settings, checked and with their defaults. Making it starts nothing and writes nothing. */
export interface SharePlan extends HolderPlan, Required<Pick<ShareSettings, Defaulted>> {
  /** Absolute, and through the symbolic links that the user named. */
  path: string
  realPath: string
  selection: Selection
  /** The files in the folder that this process's output goes to. */
  logs: string[]
}

export async function planShare(directory: string, settings: ShareSettings): Promise<SharePlan> {
  const {
    hidden,
    include,
    exclude,
    modes = 'all',
    allowEmpty = false,
    timing = 'sweep',
    intervalMs,
    provide = 'all',
    nameLifetimeMs = 30 * DAY_MS,
    rescanIntervalMs = 300_000,
    settleMs = 2_000,
    ...holderSettings
  } = settings
  const holder = planHolder(holderSettings, chooseTiming(timing, intervalMs))
  requireShapes({ include, exclude }, { hidden, allowEmpty })
  requireChoice('modes', modes, MODES)
  requirePeriod('rescanIntervalMs', rescanIntervalMs)
  if (!(typeof settleMs === 'number' && settleMs >= 0 && settleMs <= LONGEST_SETTLE_MS)) {
    throw new InvalidOptionsError((name) => `${name('settleMs')} must be from 0 to 1h`)
  }
  requireChoice('provide', provide, PROVIDE_CHOICES)
  requirePeriod('nameLifetimeMs', nameLifetimeMs)
  if (nameLifetimeMs > 3_653 * DAY_MS) {
    throw new InvalidOptionsError((name) => `${name('nameLifetimeMs')} must be at most 10y`)
  }
  for (const [option, globs] of Object.entries({ include, exclude })) {
    if (globs?.includes('')) throw new InvalidOptionsError((name) => `${name(option)} needs a glob`)
  }

  const realPath = await findFolder(directory)
  const path = await pathAsGiven(directory, realPath)
  const stateDir = await realPathOnceMade(settings.stateDir ?? shareStateFolder(path))
  if (stateDir === realPath) {
    throw new InvalidOptionsError(
      (name) =>
        `${name('stateDir')} must not be the shared folder itself. A folder inside it will do.`,
    )
  }
  const userState = await realPathOnceMade(userStateFolder())
  if (isWithin(realPath, userState)) {
    throw new Error(`Cannot share "${directory}": it holds softstate's own state`)
  }
  const outputs = await ownOutputFiles()
  // A relative `exclude` is read from the real working directory, so a link in `directory` stays so.
  const selection = new Selection(resolve(directory) === realPath ? path : directory, {
    hidden,
    include,
    exclude,
    modes,
    privatePaths: [stateDir, userState, ...outputs],
    privatePrefixes: [IDENTITY_FILE, GROUP_KEY_FILE],
  })
  if (selection.onlyFile !== undefined) {
    if (isWithin(realPath, stateDir) || !selection.includes(selection.onlyFile)) {
      throw new Error(
        `Cannot share "${directory}": it is excluded, or softstate's own state or log`,
      )
    }
  }
  const logs = outputs.filter((output) => isWithin(output, realPath))
  const periods = { settleMs, rescanIntervalMs, nameLifetimeMs: Math.ceil(nameLifetimeMs) }
  return { ...holder, ...periods, path, realPath, selection, logs, stateDir, provide, allowEmpty }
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

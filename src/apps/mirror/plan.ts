import { resolve } from 'node:path'
import { requireChoice, requireDelay, requireFunction } from '@softstate/core/internal'
import { MODES, type Modes } from '../../content/unixfs/modes.js'
import { isWithin } from '../../files/io/mounts.js'
import { planSource, type Source } from '../../files/sync/source.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { mirrorStateFolder } from '../../runtime/locations.js'
import { type HolderPlan, planHolder, realPathOnceMade } from '../holder/plan.js'
import { type IgnoreList, type Ignores, ignoresOf } from './ignore-list.js'
import type { MirrorSettings, OnVersion } from './types.js'

export interface MirrorPlan extends Source, Omit<HolderPlan, 'origin'> {
  /** With its symbolic links resolved. */
  folder: string
  allowEmpty: boolean
  modes: Modes
  adopt: boolean
  /** Undefined if none was given. Then `ignores` is to come from the stored one. */
  ignoreList: IgnoreList | undefined
  ignores: Ignores
  onVersion: OnVersion | undefined
  onVersionId: string
  staleAfterMs: number
}

/** Checks the settings, and refuses any other. It starts nothing and writes nothing. */
export async function planMirror(
  target: string,
  dir: string,
  given: MirrorSettings,
): Promise<MirrorPlan> {
  const { allowEmpty = false, modes = 'all', adopt = false, ignore, ...others } = given
  const { onVersion, onVersionId = '', staleAfterMs = 600_000, ...settings } = others
  requireShapes({ ignore }, { allowEmpty, adopt })
  requireDelay('staleAfterMs', staleAfterMs)
  requireChoice('modes', modes, MODES)
  if (onVersion !== undefined) requireFunction('onVersion', onVersion)
  if (typeof onVersionId !== 'string') throw new TypeError('onVersionId must be a string')
  if (dir === '') throw new InvalidOptionsError('The folder to mirror into needs a name')
  if (ignore?.includes(''))
    throw new InvalidOptionsError((name) => `${name('ignore')} needs a glob`)
  const source = planSource(target, settings)
  const holder = planHolder({ ...settings, secret: source.network.secret })
  const folder = await realPathOnceMade(dir)
  const stateDir = await realPathOnceMade(settings.stateDir ?? mirrorStateFolder(folder))
  if (isWithin(stateDir, folder) || isWithin(folder, stateDir)) {
    throw new InvalidOptionsError(
      (name) =>
        `The mirror's folder and its state (${stateDir}) must not lie one in the other. Give another folder, or another ${name('stateDir')}.`,
    )
  }
  const ignoreList = ignore && { globs: [...ignore], bases: [folder, resolve(dir)] }
  const ignores = ignoresOf(ignoreList)
  const own = { folder, stateDir, allowEmpty, modes, adopt, ignoreList, ignores, onVersion }
  return { ...holder, ...source, ...own, onVersionId, staleAfterMs }
}

import { sep } from 'node:path'
import type { Multiaddr } from '@multiformats/multiaddr'
import { refuseUnknown } from '@softstate/core/internal'
import { namedHolders, planSource, type Source } from '../../files/sync/source.js'
import { parseAnnounceAddress, parseListenAddress } from '../../net/addresses.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { mirrorStateFolder } from '../../runtime/locations.js'
import { chooseTiming, realPathOnceMade, type SharePlan } from '../share/plan.js'
import type { MirrorSettings } from './types.js'

/** The settings, checked and with their defaults. Making it starts nothing and writes nothing. */
export interface MirrorPlan
  extends Source,
    Pick<SharePlan, 'stateDir' | 'listen' | 'isListenChosen' | 'announce' | 'timing'> {
  /** With its symbolic links resolved. */
  folder: string
  named: Multiaddr[]
  allowEmpty: boolean
}

export async function planMirror(
  target: string,
  dir: string,
  settings: MirrorSettings,
): Promise<MirrorPlan> {
  const { peers, public: isPublic, protocol, allowEmpty = false, ...others } = settings
  const {
    listen = [`/ip4/${isPublic ? '0.0.0.0' : '127.0.0.1'}/tcp/0`],
    announce = [],
    stateDir: given,
    ...unknown
  } = others
  refuseUnknown(unknown)
  requireShapes({ peers, listen, announce }, { public: isPublic, allowEmpty })
  if (dir === '') throw new InvalidOptionsError('The folder to mirror into needs a name')
  if (given === '') throw new InvalidOptionsError((name) => `${name('stateDir')} needs a folder`)
  const source = planSource(target, { peers, public: isPublic, protocol })
  const folder = await realPathOnceMade(dir)
  const stateDir = await realPathOnceMade(given ?? mirrorStateFolder(folder))
  if (isWithin(stateDir, folder) || isWithin(folder, stateDir)) {
    throw new InvalidOptionsError(
      (name) =>
        `The mirror's folder and its state (${stateDir}) must not lie one in the other. Give another folder, or another ${name('stateDir')}.`,
    )
  }
  return {
    ...source,
    folder,
    stateDir,
    named: namedHolders(source, settings),
    listen: [...new Set(listen)].map(parseListenAddress),
    isListenChosen: settings.listen !== undefined,
    announce: announce.map(parseAnnounceAddress),
    timing: chooseTiming('sweep', undefined),
    allowEmpty,
  }
}

const isWithin = (path: string, folder: string): boolean =>
  (path + sep).startsWith(folder.endsWith(sep) ? folder : folder + sep)

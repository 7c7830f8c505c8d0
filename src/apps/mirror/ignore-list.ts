import { type Datastore, Key } from 'interface-datastore'
import { Glob, parentsIn } from '../../files/scan/globs.js'
import { isTexts, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import type { MirrorEvent } from './types.js'

export type IgnoreList = {
  globs: readonly string[]
  /** The folder's paths when the globs were given, with which an absolute glob may begin. */
  bases: string[]
}

/** Undefined if nothing is ignored. */
export type Ignores = ((path: string) => boolean) | undefined

const MOST_PATHS_NAMED = 10
const IGNORE_KEY = new Key('/mirror/ignore')
const IGNORE = new VersionedJson<IgnoreList>({
  version: 1,
  parse: shaped({ globs: isTexts, bases: isTexts }),
})

export function ignoresOf(list: IgnoreList | undefined): Ignores {
  if (list === undefined || list.globs.length === 0) return undefined
  const globs = list.globs.map((glob) => new Glob(glob, list.bases))
  const isMatch = (path: string): boolean => globs.some((glob) => glob.matches(path))
  return (path) => isMatch(path) || parentsIn(path).some(isMatch)
}

export function ignoredEvent(root: string, paths: ReadonlySet<string>): MirrorEvent {
  return { type: 'ignored', root, count: paths.size, paths: [...paths].slice(0, MOST_PATHS_NAMED) }
}

export async function storedIgnoreList(store: Datastore): Promise<IgnoreList | undefined> {
  return IGNORE.get(store, IGNORE_KEY)
}

export async function storeIgnoreList(store: Datastore, list: IgnoreList): Promise<void> {
  await IGNORE.put(store, IGNORE_KEY, list)
}

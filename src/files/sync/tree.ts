import type { BlockId, Link } from '../../content/unixfs/block.js'
import { badContent } from '../../content/unixfs/read-node.js'
import { count } from '../../runtime/words.js'
import { type Form, keyOf } from './records.js'

export const MOST_ENTRIES = 1_000_000
export const DEEPEST_FOLDER = 100
export const LONGEST_PATH_BYTES = process.platform === 'darwin' ? 1_023 : 4_095
const LONGEST_NAME_BYTES = 255
/** What `get` and `mirror` keep in a folder has names that start so. */
export const OWN_PREFIX = '.softstate-'
export const GET_PREFIX = `${OWN_PREFIX}get-`

/** Equal content is one object, however many paths it has. It is `unknown` until its block is read. */
export interface Entry extends Link {
  type: 'unknown' | 'file' | 'directory' | 'symlink'
  /** Of a file. A file of one raw block has none: only its link's `totalBytes` hints at it. */
  size?: number
  target?: string
  /** As the content states it. */
  mode?: number
  children?: Map<string, Entry>
  /** A shard of the folder is still to come, and with it more `children`. */
  lacksShards?: boolean
  /** A folder's first block. */
  shard?: Shard
  /** Of a folder in a version that is wholly listed, which later versions may share. */
  totals?: Totals
}

/** One block of a folder. A small folder has no other. */
export interface Shard {
  id: BlockId
  /** Its place in the shard above it. */
  slot: number
  entries: Array<{ name: string; entry: Entry }>
  below: Shard[]
}

/** A version, as far as it is listed. What it has in common with the one before is the same objects. */
export interface Tree {
  top: Entry
  /** The top is made up, to hold the content under a name. */
  isWrapped: boolean
  /** The blocks that lead from the root to the content. */
  way: Set<BlockId>
}

export interface WantedFile {
  path: string
  entry: Entry
}

export interface Totals {
  entries: number
  /** Symbolic links too. */
  files: number
  bytes: number
  depth: number
}

/** Gives two names the same result if the file system takes them for one. */
export type Folding = (name: string) => string

/** Whether it tells all names apart, by case and by Unicode form. */
export const isExact = (fold: Folding): boolean => fold('A\u00e9') === 'A\u00e9'

export function formOf(entry: Entry): Form {
  if (entry.type === 'directory') return 'd'
  return entry.type === 'symlink' ? `l${entry.target}` : `f${keyOf(entry)}`
}

export const isSameLink = (a: Link | undefined, b: Link | undefined): boolean =>
  a?.id === b?.id && a?.codec === b?.codec

/** The names whose entries differ between two states of a folder. It enters no shard that they share. */
export function namesBetween(before: Entry, after: Entry | undefined): Set<string> {
  const names = new Set<string>()
  const addFrom = (shard: Shard | undefined, twin: Shard | undefined, other?: Entry): void => {
    for (const { name, entry } of shard?.entries ?? [])
      if (!isSameLink(entry, other?.children?.get(name))) names.add(name)
    const twins = new Map(twin?.below.map((each) => [each.slot, each]))
    for (const each of shard?.below ?? [])
      if (twins.get(each.slot)?.id !== each.id) addFrom(each, twins.get(each.slot), other)
  }
  addFrom(after?.shard, before.shard, before)
  addFrom(before.shard, after?.shard, after)
  return names
}

/** @throws Unless it names one entry, inside its folder. */
export function checkName(parent: string, name: string): void {
  const refuse = (problem: string): never => {
    throw badContent(parent, `the name "${name.slice(0, LONGEST_NAME_BYTES)}" ${problem}`)
  }
  if (name === '' || name === '.' || name === '..') refuse('is not that of a file')
  if (/[/\0]/.test(name)) refuse('has a separator in it')
  if (Buffer.byteLength(name) > LONGEST_NAME_BYTES) refuse(`is over ${LONGEST_NAME_BYTES} bytes`)
  if (
    process.platform === 'win32' &&
    /[\\:]|[. ]$|~\d|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)/i.test(name)
  )
    refuse('means something else on Windows')
  // At any depth, or it could pose as what a later `get` into that folder had left there.
  const reserved = parent === '' ? OWN_PREFIX : GET_PREFIX
  if (name.normalize('NFKC').toLowerCase().startsWith(reserved))
    refuse("is kept for softstate's own files")
}

export const tooManyEntries = (): Error =>
  badContent('', `it has more than ${count(MOST_ENTRIES)} files and folders`)

export const tooDeep = (): Error =>
  badContent('', `its folders are nested more than ${DEEPEST_FOLDER} deep`)

/**
 * Visits equal folders once, so a few blocks that unfold into billions of entries are refused at once.
 *
 * @throws Past a limit.
 */
export function measure(folder: Entry, known = new Map<Entry, Totals>(), depth = 0): Totals {
  if (depth > DEEPEST_FOLDER) throw tooDeep()
  const measured = folder.totals ?? known.get(folder)
  const totals = measured ?? { entries: 0, files: 0, bytes: 0, depth: 0 }
  for (const child of measured ? [] : (folder.children?.values() ?? [])) {
    totals.entries++
    if (child.type === 'directory') {
      const below = measure(child, known, depth + 1)
      totals.entries += below.entries
      totals.files += below.files
      totals.bytes += below.bytes
      totals.depth = Math.max(totals.depth, below.depth + 1)
    } else {
      totals.files++
      totals.bytes += child.type === 'symlink' ? 0 : (child.size ?? child.totalBytes)
    }
    if (totals.entries > MOST_ENTRIES) throw tooManyEntries()
  }
  if (depth + totals.depth > DEEPEST_FOLDER) throw tooDeep()
  known.set(folder, totals)
  return totals
}

/** Measures a tree that will not change any more, so that its folders are not measured again. */
export function measureForGood(top: Entry): Totals {
  const known = new Map<Entry, Totals>()
  measure(top, known)
  for (const [folder, totals] of known) folder.totals = totals
  return top.totals as Totals
}

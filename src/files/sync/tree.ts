import type { Link } from '../../content/unixfs/block.js'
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

export function formOf(entry: Entry): Form {
  if (entry.type === 'directory') return 'd'
  return entry.type === 'symlink' ? `l${entry.target}` : `f${keyOf(entry)}`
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
  const totals = known.get(folder) ?? { entries: 0, files: 0, bytes: 0, depth: 0 }
  for (const child of known.has(folder) ? [] : (folder.children?.values() ?? [])) {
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

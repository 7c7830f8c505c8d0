import type { Fetcher } from '../../content/fetch/fetcher.js'
import { cidOf } from '../../content/unixfs/block.js'
import { count, counted, duration, size } from '../../runtime/words.js'
import type { FolderCopy } from './folder-copy.js'

/** The rate is that of about this much of the past. */
const RATE_PERIOD_MS = 5_000
const MOST_MISSING_NAMED = 10
const STALL_SHOWN_MS = 3_000

/** How far a version is. It counts only the files that the folder lacked, and equal ones once. */
export interface FetchProgress {
  /** All folders are read, so `files` and `bytes` are final. */
  isListed: boolean
  files: number
  wholeFiles: number
  bytes: number
  writtenBytes: number
  /** The verified blocks that were fetched or patched in this run. */
  fetchedBlocks: number
  /** What came from the network for those. */
  fetchedBytes: number
  bytesPerSecond: number
  /** Undefined while that cannot be told. */
  remainingMs: number | undefined
  /** The peers that are being asked. */
  holders: number
  /** For how long blocks have been wanted, and none has come. */
  stalledMs: number
}

export interface CopyResult {
  root: string
  /** The folder or the file, as an absolute path. */
  path: string
  /** Of all the content, with what was there already. Symbolic links count as files. */
  files: number
  bytes: number
  /** What came from the network in this call. */
  fetchedBlocks: number
  fetchedBytes: number
}

/** What no holder has sent. */
export interface Missing {
  /** How many files and folders lack a block, as far as is known. */
  count: number
  /** The first ten. `path` is empty for the top folder. */
  entries: Array<{ path: string; cid: string }>
}

/** That version is in place but for `missing`, which keep their last whole state or are left out. */
export interface HeldBackEvent {
  type: 'held-back'
  root: string
  missing: Missing
}

/** Works out the rate. Call `sample` several times a second. */
export class ProgressMeter {
  readonly #copy: FolderCopy
  readonly #fetcher: Fetcher
  #samples: Array<{ atMs: number; bytes: number; gainedBytes: number }> = []
  #idleAtMs = performance.now()

  constructor(copy: FolderCopy, fetcher: Fetcher) {
    this.#copy = copy
    this.#fetcher = fetcher
  }

  sample(): FetchProgress {
    const { fetched, wants, holders } = this.#fetcher
    const progress = this.#copy.progress
    const atMs = performance.now()
    this.#samples = this.#samples.filter((each) => each.atMs > atMs - RATE_PERIOD_MS)
    // With no recent sample the process was suspended, and no holder is to blame for that time.
    if (wants.wanted === 0 || this.#samples.length === 0) this.#idleAtMs = atMs
    const gainedBytes = fetched.bytes + fetched.reusedBytes
    this.#samples.push({ atMs, bytes: fetched.bytes, gainedBytes })
    const [first] = this.#samples
    const periodMs = Math.max(atMs - first.atMs, 1)
    const bytesPerMs = (fetched.bytes - first.bytes) / periodMs
    const gainedPerMs = (gainedBytes - first.gainedBytes) / periodMs
    const isKnown = progress.isListed && gainedPerMs > 0
    return {
      ...progress,
      fetchedBlocks: fetched.blocks,
      fetchedBytes: fetched.bytes,
      bytesPerSecond: Math.round(bytesPerMs * 1000),
      remainingMs: isKnown
        ? Math.round((progress.bytes - progress.writtenBytes) / gainedPerMs)
        : undefined,
      holders,
      stalledMs: Math.round(atMs - Math.max(this.#idleAtMs, fetched.lastAtMs)),
    }
  }

  missing(): Missing {
    const paths = new Set<string>()
    const entries: Missing['entries'] = []
    for (const { path, link } of this.#fetcher.wants.outstanding()) {
      if (!paths.has(path) && entries.length < MOST_MISSING_NAMED)
        entries.push({ path, cid: `${cidOf(link)}` })
      paths.add(path)
    }
    return { count: paths.size, entries }
  }
}

export function asMissing(heldBack: ReadonlyMap<string, string>): Missing {
  const entries = [...heldBack].slice(0, MOST_MISSING_NAMED).map(([path, cid]) => ({ path, cid }))
  return { count: heldBack.size, entries }
}

/** Such as `"a/b.txt" (block bafk…), and 3 more`. A busy file's block is a placeholder, and says nothing. */
export function describeMissing(missing: Missing, top: string, withBlocks = true): string {
  const named = missing.entries.map(
    ({ path, cid }) => (path === '' ? top : `"${path}"`) + (withBlocks ? ` (block ${cid})` : ''),
  )
  const others = missing.count - named.length
  return named.join(', ') + (others > 0 ? `, and ${count(others)} more` : '')
}

export function describeHeldBack(missing: Missing, top: string): string {
  return `No holder has ${describeMissing(missing, top, false)}: it keeps changing at the origin, or cannot be read there. The rest is in place.`
}

export function describeProgress(progress: FetchProgress): string {
  const { files, wholeFiles, bytes, writtenBytes, remainingMs, holders, stalledMs } = progress
  const from = holders === 0 ? 'looking for holders' : `from ${counted(holders, 'holder')}`
  const pace =
    stalledMs > STALL_SHOWN_MS
      ? `no block for ${duration(stalledMs)}`
      : `${size(progress.bytesPerSecond)}/s`
  if (!progress.isListed) return `Reading folders: ${size(progress.fetchedBytes)}, ${pace}, ${from}`
  const left = remainingMs === undefined ? '' : `, ${duration(remainingMs)} left`
  return `${size(writtenBytes)} of ${size(bytes)}, ${pace}${left}; ${count(wholeFiles)} of ${counted(files, 'file')}, ${from}`
}

import { isUtf8 } from 'node:buffer'
import type { BigIntStats } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { type Awaitable, type Calls, POOLED } from './disk.js'

const LONGEST_TURN_MS = 20
const REST_PER_WORK = 50
const REST_PER_FILE_MS = 6
let turnEndsAtMs = 0
let nextTurnComes: Promise<void> | undefined

/** Its paths are relative, with `/` between names. The folder itself is `''`. */
export interface Folder {
  absolute(path: string): string
  list(directory: string): Awaitable<Listed[]>
  includes(path: string): boolean
  /** Asked after `includes`, for rules that tell a directory from a file. */
  includesAs?(path: string, isDirectory: boolean): boolean
}

export interface Listed {
  name: string
  calls: Calls
  /** The name as it is on disk, if that is not UTF-8. */
  bytes?: Buffer
}

/** With neither `stats` nor an `error`, the folder does not include it. */
export interface Found extends Listed {
  path: string
  isListed: boolean
  stats?: BigIntStats
  error?: unknown
}

interface WalkOptions {
  signal?: AbortSignal
  /** How many files are visited at once. Default: 1. */
  width?: number
  /** Names to visit even if the directory does not list them. */
  known?: Iterable<string>
  /** Visit only those, and list nothing. */
  onlyKnown?: boolean
}

/**
 * Visits what is in a directory, and follows no link. Directories come last and one at a time, so
 * that `visit` can walk them in turn, with a bound on the open files and buffers.
 */
export async function walk(
  folder: Folder,
  directory: string,
  { signal, width = 1, known = [], onlyKnown }: WalkOptions,
  visit: (found: Found) => Awaitable<unknown>,
): Promise<void> {
  const listed = onlyKnown ? [] : await folder.list(directory)
  const unlisted = new Set(known)
  for (const { name } of listed) unlisted.delete(name)
  const entries = listed.concat([...unlisted].map((name) => ({ name, calls: POOLED })))
  const directories: Found[] = []
  await inParallel(entries, width, async ({ name, calls, bytes }) => {
    await shareThread(signal)
    const path = joinPath(directory, name)
    const found: Found = { name, calls, bytes, path, isListed: !unlisted.has(name) }
    try {
      found.stats = folder.includes(path) ? await calls.lstat(folder.absolute(path)) : undefined
    } catch (error) {
      found.error = error
    }
    if (found.stats || found.error) {
      // What cannot be looked at is most often a stale mount.
      const isDirectory = found.stats?.isDirectory() ?? true
      if (folder.includesAs?.(path, isDirectory) === false) found.stats = found.error = undefined
    }
    if (found.stats?.isDirectory()) directories.push(found)
    else await visit(found)
  })
  for (const found of directories) await visit(found)
}

export function listedAs(bytes: Buffer, calls: Calls): Listed {
  return { name: bytes.toString(), calls, bytes: isUtf8(bytes) ? undefined : bytes }
}

export function joinPath(directory: string, name: string): string {
  return directory === '' ? name : `${directory}/${name}`
}

/** The rest between walks that look for changes. A file takes some 20 µs, so they cost 0.3% of a core. */
export function restAfterWalk(tookMs: number, files: number): number {
  return Math.max(REST_PER_WORK * tookMs, REST_PER_FILE_MS * files)
}

/** Await it in each long loop of synchronous calls, to let the network and the timers have their turn. */
export function shareThread(signal?: AbortSignal): Promise<void> | undefined {
  signal?.throwIfAborted()
  if (performance.now() < turnEndsAtMs) return undefined
  nextTurnComes ??= nextTurn().then(() => {
    nextTurnComes = undefined
    turnEndsAtMs = performance.now() + LONGEST_TURN_MS
  })
  return nextTurnComes.then(() => signal?.throwIfAborted())
}

/** Ends only when every worker has, so that nothing is still at work after a failure. */
export async function inParallel<Item>(
  items: readonly Item[],
  width: number,
  handle: (item: Item) => Promise<void>,
): Promise<void> {
  const remaining = items.values()
  const work = async (): Promise<void> => {
    for (const item of remaining) await handle(item)
  }
  const results = await Promise.allSettled(Array.from({ length: width }, work))
  for (const result of results) if (result.status === 'rejected') throw result.reason
}

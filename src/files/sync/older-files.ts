import { realpathSync } from 'node:fs'
import { posix } from 'node:path'
import { SMALLEST_PATCHED_BYTES } from '../../content/patch/patcher.js'
import type { OlderFile } from '../../content/patch/search.js'
import { readAt, statOf } from '../io/disk.js'
import { sizeInStamp, stampAt, stampOf } from '../io/stamps.js'
import type { Destination } from './staging.js'

/** A file that goes is taken for the earlier state of a new one if their sizes are within this factor. */
const RENAMED_WITHIN = 1.25
const MOST_LEAVING = 1_000

/** Finds in a copy's folder the files from which new ones can be patched. */
export class OlderFiles {
  readonly #into: Destination
  #leaving: Array<{ path: string; size: number }> = []
  /** The stamps of the files that a comparison has found to be as they were placed. */
  #checked = new Map<string, string>()

  constructor(into: Destination) {
    this.#into = into
  }

  /** A file that is to be removed may have been renamed and edited. */
  expect(changes: ReadonlyArray<{ type: string; path: string; stamp?: string }>): void {
    this.#checked = new Map()
    const removed: Array<{ path: string; stamp: string }> = []
    for (const { type, path, stamp } of changes) {
      if (stamp === undefined || type === 'mode') continue
      this.#checked.set(path, stamp)
      if (type === 'remove') removed.push({ path, stamp })
    }
    this.#leaving = removed
      .map(({ path, stamp }) => ({ path, size: Number(sizeInStamp(stamp)) }))
      .filter(({ size }) => size >= SMALLEST_PATCHED_BYTES)
      .sort((a, b) => b.size - a.size)
      .slice(0, MOST_LEAVING)
  }

  /** For a new file of `bytes`: the one at its path, or else the leaving one that is most like it. */
  find(path: string, bytes: number): OlderFile | undefined {
    if (bytes < SMALLEST_PATCHED_BYTES) return undefined
    return this.#open(path, bytes) ?? this.#open(this.#renamed(path, bytes), bytes)
  }

  #renamed(path: string, bytes: number): string | undefined {
    const name = `/${posix.basename(path)}`
    let best: { path?: string; distance: number } = { distance: RENAMED_WITHIN }
    for (const each of this.#leaving) {
      if (`/${each.path}`.endsWith(name)) return each.path
      const distance = Math.max(each.size / bytes, bytes / each.size)
      if (distance < best.distance) best = { path: each.path, distance }
    }
    return best.path
  }

  /**
   * What is asked for tells a holder what the file lacks. So it has only bytes that were published
   * under the same name: none of the user's, and none of another share's.
   */
  #open(path: string | undefined, newSize: number): OlderFile | undefined {
    const { folder, records, owner, ignores } = this.#into
    if (path === undefined || owner === undefined || ignores?.(path)) return undefined
    const placed = records.placed(path)
    if (placed?.owner !== owner) return undefined
    const absolute = `${folder}/${path}`
    try {
      const stats = statOf(absolute)
      const isInside = realpathSync.native(absolute) === `${realpathSync.native(folder)}/${path}`
      if (!isInside || !stats?.isFile()) return undefined
      const stamp = stampOf(stats)
      if (stamp !== placed.stamp && stamp !== this.#checked.get(path)) return undefined
      return {
        size: Number(stats.size),
        newSize,
        read: (offset, into) => tryReading(absolute, stamp, offset, into),
      }
    } catch {
      return undefined
    }
  }
}

/** What cannot be read is fetched. If the disk has a lasting fault, the copy meets it there. */
function tryReading(path: string, stamp: string, offset: number, into: Uint8Array): boolean {
  try {
    // The user may write to it at any time.
    return readAt(path, offset, into) && stampAt(path) === stamp
  } catch {
    return false
  }
}

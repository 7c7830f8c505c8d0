import type { Denial } from '../../content/fetch/dispatcher.js'
import { type BlockId, cidOf, NO_CONTENT } from '../../content/unixfs/block.js'
import type { Change } from './comparison.js'
import type { Filling } from './filling.js'

// A file that keeps changing at the origin, or cannot be read there, is in the version, and nobody
// has its blocks. It is held back: it keeps its last whole state, and the rest is put in place.

/** Time to find other holders, and for one that is fetching the same version to get ahead. */
const PATIENCE_MS = 10_000
/** So many versions in a row show that the origin is at work, though it is out of our reach. */
const VERSIONS_OF_A_BUSY_ORIGIN = 3

/** Decides when a version that cannot be had whole is put in place all the same. */
export class HoldUp {
  #sinceMs: number | undefined
  readonly #tops = new Set<BlockId>()

  /**
   * Ask it while the holders deny all that is left of `top`. A whole version is not broken up only
   * because the origin went down half way through the next.
   */
  isOver(top: BlockId, denial: Denial, keepsWholeVersion: boolean): boolean {
    if (this.#tops.size < VERSIONS_OF_A_BUSY_ORIGIN) this.#tops.add(top)
    const isOriginUp = denial === 'by-owner' || this.#tops.size === VERSIONS_OF_A_BUSY_ORIGIN
    if (keepsWholeVersion && !isOriginUp) return false
    this.#sinceMs ??= performance.now()
    return performance.now() - this.#sinceMs >= PATIENCE_MS
  }
}

/** Whether something is held back, and only what the origin lists as busy. No wait can bring that. */
export function areAllBusy(heldBack: ReadonlyMap<string, string>): boolean {
  return heldBack.size > 0 && busyAmong(heldBack).length === heldBack.size
}

export function busyAmong(heldBack: ReadonlyMap<string, string>): string[] {
  const busy = `${cidOf(NO_CONTENT)}`
  return [...heldBack.keys()].filter((path) => heldBack.get(path) === busy)
}

/** The changes that can be made now, and the CID of what each other path waits for. */
export function splitChanges(
  changes: readonly Change[],
  filling: Filling,
): { ready: Change[]; heldBack: Map<string, string> } {
  const heldBack = new Map<string, string>()
  const unplaced = new Set<string>()
  for (const change of changes) {
    if (change.type !== 'put' && change.type !== 'unlisted') continue
    const { type, path, entry } = change
    const isKnown = entry.type === 'file' ? filling.isWhole(entry) : entry.type !== 'unknown'
    if (type === 'put' && isKnown) continue
    heldBack.set(path, `${cidOf(entry)}`)
    if (type === 'put') unplaced.add(path)
  }
  // What would only make way for a held-back entry stays.
  const isUnplaced = (path: string): boolean =>
    unplaced.has(path) || (path.includes('/') && isUnplaced(path.slice(0, path.lastIndexOf('/'))))
  const ready = changes.filter(({ type, path }) => type !== 'unlisted' && !isUnplaced(path))
  return { ready, heldBack }
}

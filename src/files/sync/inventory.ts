import type { BlockId } from '../../content/unixfs/block.js'
import { joinPath } from '../io/walk.js'
import { BlockTable } from '../scan/block-table.js'
import type { Filling } from './filling.js'
import type { BlockIndex, Holdings, Place } from './holdings.js'
import { indexFile, indexPaths } from './pieces.js'
import type { Placed } from './records.js'
import type { Destination } from './staging.js'
import { type Entry, MOST_ENTRIES, namesBetween, type Tree } from './tree.js'
import { TreeNodes } from './tree-nodes.js'

interface Source {
  id: BlockId
  place: Place | null
}

/**
 * Knows which blocks each placed file has, and sets the holdings and the records by that. While it
 * knows the version that the folder holds, the next one costs only the paths that differ.
 */
export class Inventory {
  /** The version that was last indexed, unless the folder may have changed in other ways than by a swap. */
  #indexed: Entry | undefined
  /** The version that the folder holds, as far as is known. */
  #placed: Entry | undefined
  readonly #holdings: Holdings
  readonly #into: Destination
  readonly #sourcesAt = new Map<string, Source[]>()
  #files = new BlockTable<Source>()
  #nodes = new TreeNodes()

  constructor(holdings: Holdings, into: Destination) {
    this.#holdings = holdings
    this.#into = into
  }

  /** The version that the folder is taken to hold, so that what a tree shares with it is passed over. */
  get top(): Entry | undefined {
    return this.#indexed === this.#placed ? this.#placed : undefined
  }

  /** The user has been at work in the folder. From now on there is no `top`. */
  forget(): void {
    this.#indexed = undefined
    this.#placed = undefined
  }

  /** A swap has put all of that version in place. */
  notePlaced(top: Entry): void {
    // Otherwise it follows one that was never indexed, and whose paths are not known here.
    this.#indexed = this.top
    this.#placed = top
  }

  /** Holds every block that is on disk, of whichever version. */
  async recover(signal: AbortSignal): Promise<void> {
    const { records, staging } = this.#into
    this.forget()
    const changed = await this.#indexChanges(undefined, signal)
    const loose = await this.#indexParts(staging.recover(), signal)
    for await (const id of records.frameIds()) {
      if (records.frame(id)?.dataBytes === 0) loose.set(id, null)
    }
    this.#settle(changed, loose)
  }

  /**
   * Forgets every block and path that is not of `tree`, which is in place.
   *
   * @param filling Has the unfinished parts of what is held back, if anything is.
   */
  async prune(
    tree: Tree | undefined,
    filling: Filling | undefined,
    signal: AbortSignal,
  ): Promise<void> {
    const { records, staging } = this.#into
    const [isAnew, placed] = [this.#indexed === undefined, this.#placed]
    const changed = await this.#indexChanges(tree, signal)
    // What has come of a held-back file is most of its next state too.
    if (filling) staging.trim([], (part) => !filling.isAskedFor(part), -1)
    const loose = await this.#indexParts(filling ? staging.parts() : [], signal)
    if (isAnew) for await (const id of records.frameIds()) changed.add(id)
    for (const id of this.#settle(changed, loose)) {
      if (!this.#nodes.isFirstOfFile(id) && records.frame(id)) records.setFrame(id, undefined)
    }
    if (!filling) await staging.remove()
    await records.flush()
    // A listing counts only what it reads, so versions that each add shards are listed in full.
    if (this.#nodes.size > MOST_ENTRIES) return
    this.#indexed = placed
    this.#placed = placed
  }

  /** Gives the blocks whose place may have changed. Until it is done, no version is known. */
  async #indexChanges(tree: Tree | undefined, signal: AbortSignal): Promise<Set<BlockId>> {
    const { records } = this.#into
    const before = this.#indexed
    this.forget()
    if (before === undefined) {
      this.#sourcesAt.clear()
      this.#files = new BlockTable()
      this.#nodes = new TreeNodes()
    }
    const changed = new Set(before ? [] : this.#holdings.ids())
    const paths = before ? this.#placedBetween(before, tree?.top) : records.allPlaced()
    await indexPaths({ holdings: this.#holdings, signal }, this.#into, paths, (path, index) => {
      const gone = this.#sourcesAt.get(path) ?? []
      const come = Array.from(index, ([id, place]) => ({ id, place }))
      this.#files.replace(gone, come)
      for (const { id } of gone.concat(come)) changed.add(id)
      if (come.length > 0) this.#sourcesAt.set(path, come)
      else this.#sourcesAt.delete(path)
    })
    records.setPaths.clear()
    this.#nodes.moveTo(tree, changed)
    return changed
  }

  /** The records that were set since `before`, and those of the paths at which `after` differs. */
  #placedBetween(before: Entry, after: Entry | undefined): Array<[string, Placed | undefined]> {
    const { records } = this.#into
    const paths = new Set(records.setPaths)
    const addBelow = (directory: string, before: Entry | undefined, after?: Entry): void => {
      for (const name of before?.children ? namesBetween(before, after) : []) {
        const path = joinPath(directory, name)
        paths.add(path)
        addBelow(path, before?.children?.get(name), after?.children?.get(name))
      }
    }
    addBelow('', before, after)
    return Array.from(paths, (path) => [path, records.placed(path)])
  }

  async #indexParts(
    parts: Iterable<Parameters<typeof indexFile>[1]>,
    signal: AbortSignal,
  ): Promise<BlockIndex> {
    const index: BlockIndex = new Map()
    for (const part of parts) await indexFile({ holdings: this.#holdings, signal, index }, part)
    return index
  }

  /** @param loose Blocks to hold besides those of the files and the tree. */
  #settle(changed: Set<BlockId>, loose: BlockIndex): BlockId[] {
    for (const id of loose.keys()) changed.add(id)
    return this.#holdings.settle(changed, (id) => {
      if (loose.has(id)) return loose.get(id)
      const [source] = this.#files.sourcesOf(id)
      return source === undefined && this.#nodes.isWhole(id) ? null : source?.place
    })
  }
}

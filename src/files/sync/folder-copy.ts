import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { Fetcher, type HolderDroppedEvent } from '../../content/fetch/fetcher.js'
import { cidOf } from '../../content/unixfs/block.js'
import type { Modes } from '../../content/unixfs/modes.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { statOf } from '../io/disk.js'
import { Attempt } from './attempt.js'
import { type Change, Comparison } from './comparison.js'
import type { Filling } from './filling.js'
import { areAllBusy, HoldUp, splitChanges } from './holding-back.js'
import { Holdings } from './holdings.js'
import { Inventory } from './inventory.js'
import { type Job, NotOnDiskError, withController } from './job.js'
import { Listing } from './listing.js'
import { Lookahead } from './lookahead.js'
import { OlderFiles } from './older-files.js'
import { Records } from './records.js'
import type { Version } from './source.js'
import { type Destination, type Foreign, Staging } from './staging.js'
import { Swap } from './swap.js'
import { measure, type Totals, type Tree } from './tree.js'

export interface FolderCopyInit extends Pick<Destination, 'ignores' | 'isAdopting' | 'owner'> {
  /** It exists. */
  folder: string
  /** On the same disk. It is made when needed. */
  stagingPath: string
  store: Datastore
  modes?: Modes
  life: Pick<Lifetime<HolderDroppedEvent>, 'emit' | 'defer'>
  /**
   * Given, the folder is to hold the content alone, and this moves what is the user's out of the
   * way. Otherwise that stays, and is an error if it is in the way.
   */
  setAside?(foreign: Foreign): void
}

export interface SyncOptions {
  signal: AbortSignal
  /** Asked once all of the version is listed that can be. With false, the folder is left as it is. */
  approve?(totals: Totals): boolean
  /**
   * Awaited once all that is to be placed is on disk, before the folder is changed.
   *
   * @param isIdle The version differs from the folder only in that files are busy.
   */
  beforeSwap?(isIdle: boolean): Promise<void>
}

export interface Synced extends Totals {
  /** The content is under its `name`, and is not the folder itself. */
  isWrapped: boolean
  /** The paths that were left as they were, each with the CID that no holder has. */
  heldBack: ReadonlyMap<string, string>
}

interface InPlace extends Pick<Synced, 'heldBack'> {
  tree: Tree
  /** Has the unfinished parts of what is held back. */
  filling?: Filling
}

/**
 * The engine of `get` and `mirror`. It lists a version, compares the folder, fills what is lacking
 * in the staging folder, and swaps that in. Each step starts from what is on disk, so it resumes.
 */
export class FolderCopy {
  readonly fetcher: Fetcher
  readonly holdings: Holdings
  readonly records: Records
  readonly staging: Staging
  readonly #into: Destination
  readonly #lookahead: Lookahead
  readonly #olderFiles: OlderFiles
  readonly #inventory: Inventory
  #attempt: Attempt | undefined
  #inPlace: InPlace | undefined
  /** A new one after each whole version. */
  #holdUp = new HoldUp()
  /** The folder's device and inode, at the last `recover`. */
  #identity: string | undefined
  #isSyncing = false

  constructor(init: FolderCopyInit) {
    const { stagingPath, store, modes = 'all', life, setAside, ...place } = init
    const isExclusive = setAside !== undefined
    this.records = new Records(store)
    this.holdings = new Holdings(this.records)
    this.staging = new Staging(stagingPath, this.holdings, modes, isExclusive)
    this.#into = {
      ...place,
      records: this.records,
      staging: this.staging,
      isExclusive,
      onForeign: setAside ?? this.#refuse,
      requireFolder: this.#requireFolder,
    }
    this.#inventory = new Inventory(this.holdings, this.#into)
    this.fetcher = new Fetcher(life)
    this.#olderFiles = new OlderFiles(this.#into)
    this.#lookahead = new Lookahead(this.fetcher, this.holdings, this.#olderFiles)
    life.defer(() => this.records.flush())
  }

  /** Of the last `sync`. Until it `isListed`, more may turn up. */
  get progress(): Filling['progress'] & { isListed: boolean } {
    const { filling, listing, tree } = this.#attempt ?? {}
    const progress = filling?.progress ?? { files: 0, wholeFiles: 0, bytes: 0, writtenBytes: 0 }
    return { ...progress, isListed: tree !== undefined && listing?.queue.isDone === true }
  }

  /** The version's paths that are ignored, of those that the last `sync` compared. Until `prune`. */
  get ignored(): ReadonlySet<string> {
    return this.#attempt?.ignored ?? new Set()
  }

  /** No `sync` has begun since the last `prune`. */
  get isPruned(): boolean {
    return this.#attempt === undefined
  }

  /** In the version of the last finished `sync`. */
  cidAt(path: string): CID | undefined {
    let entry = this.#inPlace?.tree.top
    for (const name of path === '' ? [] : path.split('/')) entry = entry?.children?.get(name)
    return entry && cidOf(entry)
  }

  /** The holders deny all that the `sync` under way lacks. */
  get isDenied(): boolean {
    return this.fetcher.wants.denial(this.#into.owner) !== undefined
  }

  /** Only a newer version, or another holder, can help it on. */
  get isBlocked(): boolean {
    return this.#attempt?.isBlocked !== false && this.isDenied
  }

  /** A newer version is known, and will be synced soon. */
  expect(version: Version): void {
    if (!this.#isSyncing) this.fetcher.cancelAll()
    this.#lookahead.start(version)
  }

  /** Whether the copy has put any file or link into the folder. */
  async hasFiles(): Promise<boolean> {
    for await (const [, { forms }] of this.records.allPlaced()) {
      if (forms.some((form) => form !== 'd')) return true
    }
    return false
  }

  /** Finds out which blocks are on disk. Call it first, and after the user has changed the folder. */
  async recover(signal: AbortSignal): Promise<void> {
    this.#identity = identityOf(this.#into.folder)
    await this.#inventory.recover(signal)
  }

  /**
   * Makes the folder hold that version, but for what is held back. Undefined if it was not approved.
   * With the same version again, it waits for what was held back. After a whole version that was
   * pruned, it looks only at the paths that differ from that, unless it meets a local change there.
   *
   * @throws A `BadContentError`; an error about the disk; the signal's reason. It waits for missing blocks.
   */
  sync(version: Version, options: SyncOptions): Promise<Synced | undefined> {
    this.#isSyncing = true
    const work = (job: Job) => this.#sync(job, version, options)
    return this.#asJob(options.signal, this.fetcher, work).finally(() => {
      this.#isSyncing = false
      this.fetcher.cancelAll()
      this.#lookahead.goOnAfter(version)
    })
  }

  /** The same, if every block that it takes is on disk. Otherwise undefined. */
  syncFromDisk(version: Version, signal: AbortSignal): Promise<Synced | undefined> {
    return this.#fromDisk(signal, (job) => this.#sync(job, version, {}))
  }

  /** What a `sync` would do. It fetches what it takes to compare, and leaves the folder as it is. */
  preview(
    version: Version,
    signal: AbortSignal,
  ): Promise<Totals & { changes: Change[]; ignored: ReadonlySet<string> }> {
    return this.#asJob(signal, this.fetcher, async (job) => {
      this.staging.open()
      const listing = new Listing(job, this.staging)
      const { top } = await listing.start(version)
      await listing.queue.done()
      const comparison = new Comparison(job, this.#into)
      return {
        ...measure(top),
        changes: await comparison.changes(top),
        ignored: comparison.ignored,
      }
    })
  }

  /** After a `sync` that was given up: puts its whole files in place, unless that would mix versions. */
  async salvage(signal: AbortSignal): Promise<void> {
    const { tree, filling } = this.#attempt ?? {}
    if (tree === undefined || filling === undefined || filling.progress.wholeFiles === 0) return
    await this.#fromDisk(signal, async (job) => {
      measure(tree.top)
      const changes = await new Comparison(job, this.#into).changes(tree.top)
      const { ready } = splitChanges(changes, filling)
      if (ready.some((change) => change.type !== 'put' || change.stamp !== undefined)) return
      await new Swap(this.#into).run(ready, job.signal)
    })
  }

  /** Whether the folder still holds what the last finished `sync` left there, and nothing else. */
  isIntact(signal: AbortSignal): Promise<boolean> {
    return this.#asJob(signal, undefined, async (job) => {
      if (this.#inPlace === undefined) return false
      const { tree, heldBack } = this.#inPlace
      const changes = await new Comparison(job, this.#into).changes(tree.top)
      return changes.every(({ type, path }) => type !== 'foreign' && heldBack.has(path))
    })
  }

  /** After a finished `sync`: forgets every block and path that is not of that version. */
  async prune(signal: AbortSignal): Promise<void> {
    await this.#inventory.prune(this.#inPlace?.tree, this.#inPlace?.filling, signal)
    this.#attempt = undefined
  }

  async #sync(
    job: Job,
    version: Version,
    { approve, beforeSwap }: Omit<SyncOptions, 'signal'>,
  ): Promise<Synced | undefined> {
    const [into, previous, inPlace] = [this.#into, this.#inventory, this.#inPlace]
    this.#requireFolder()
    into.staging.open()
    const keepsWholeVersion = into.isExclusive && !inPlace?.heldBack.size && (await this.hasFiles())
    const attempt = new Attempt({
      job,
      into,
      previous,
      owner: this.#into.owner,
      inPlace: inPlace?.tree.top.id,
      isOverdue: (top, denial) => this.#holdUp.isOver(top, denial, keepsWholeVersion),
    })
    this.#attempt = attempt
    const plan = await attempt.run(version, approve)
    if (plan === undefined) return undefined
    const { tree, ready, heldBack } = plan
    const before = async () => beforeSwap?.(ready.length === 0 && areAllBusy(heldBack))
    await new Swap(into).run(ready, job.signal, before).catch((error) => {
      // An abort comes before the first change, and a failure may come after it.
      if (error !== job.signal.reason) previous.forget()
      throw error
    })
    const isWhole = heldBack.size === 0
    if (isWhole) this.#holdUp = new HoldUp()
    if (isWhole) previous.notePlaced(tree.top)
    else previous.forget()
    this.#inPlace = { tree, heldBack, ...(!isWhole && { filling: attempt.filling }) }
    return { ...measure(tree.top), isWrapped: tree.isWrapped, heldBack }
  }

  #fromDisk<Result>(
    signal: AbortSignal,
    work: (job: Job) => Promise<Result>,
  ): Promise<Result | undefined> {
    return this.#asJob(signal, undefined, work).catch((error) => {
      if (error instanceof NotOnDiskError) return undefined
      throw error
    })
  }

  #asJob<Result>(
    stopped: AbortSignal,
    supply: Fetcher | undefined,
    work: (job: Job) => Promise<Result>,
  ): Promise<Result> {
    const sources = { supply, holdings: this.holdings, olderFiles: this.#olderFiles }
    return withController(stopped, (ending) => {
      const fail = (error: unknown): void => ending.abort(error)
      return work({ ...sources, early: this.#lookahead.blocks, signal: ending.signal, fail })
    })
  }

  readonly #requireFolder = (): void => {
    if (identityOf(this.#into.folder) !== this.#identity)
      throw new Error(`${this.#into.folder} was unmounted, moved or replaced`)
  }

  readonly #refuse = ({ path }: Foreign): never => {
    throw new Error(
      `${this.#into.folder}/${path} exists and is different, and is left as it is. Move it away, or name another folder. To keep a copy up to date, use mirror.`,
    )
  }
}

function identityOf(folder: string): string {
  const stats = statOf(folder)
  return `${stats?.dev} ${stats?.ino}`
}

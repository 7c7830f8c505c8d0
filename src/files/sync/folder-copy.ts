import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { Fetcher } from '../../content/fetch/fetcher.js'
import { type BlockId, cidOf } from '../../content/unixfs/block.js'
import type { Modes } from '../../content/unixfs/modes.js'
import { at, linkTo } from '../../content/unixfs/read-node.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Backoff } from '../../runtime/loop.js'
import { restAfterWalk } from '../io/walk.js'
import { type Change, Comparison } from './comparison.js'
import { Filling } from './filling.js'
import { type BlockIndex, Holdings } from './holdings.js'
import { type Job, NotOnDiskError, withController } from './job.js'
import { Listing } from './listing.js'
import { indexFile, indexFolder } from './pieces.js'
import { Records } from './records.js'
import { makeRoom } from './room.js'
import { type Part, Staging } from './staging.js'
import { type Foreign, Swap, type SwapInit } from './swap.js'
import { type Entry, measure, type Totals } from './tree.js'

/** While folders are still missing, the files that are known are begun after this long. */
const FIRST_PARTIAL_PLAN_MS = 1_000
const LAST_PARTIAL_PLAN_MS = 30_000
const SHORTEST_REST_MS = 2_000

/** So that a folder is checked for the user's changes during only a small part of the time. */
export const restAfterCheck = (tookMs: number, files = 0): number =>
  Math.max(SHORTEST_REST_MS, restAfterWalk(tookMs, files))

/** A holder sent a false block or broke the protocol, and is not asked for ten minutes. */
export interface HolderDroppedEvent {
  type: 'holder-dropped'
  peerId: string
  reason: string
}

export interface FolderCopyInit {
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

export interface Version {
  root: CID
  /** Leads from the root to what is copied. */
  path: readonly string[]
  /** What that is called in the folder, if it is no folder or `isNested`. */
  name: string
  isNested?: boolean
}

export interface SyncOptions {
  signal: AbortSignal
  /** Asked once all of the version is listed. With false, the folder is left as it is. */
  approve?(totals: Totals): boolean
  /** Awaited once all of the version is on disk, before the folder is changed. */
  beforeSwap?(): Promise<void>
}

export interface Synced extends Totals {
  /** The content is under its `name`, and is not the folder itself. */
  isWrapped: boolean
}

/** What one `sync` works with. */
interface Attempt {
  job: Job
  listing: Listing
  filling: Filling
  comparison: Comparison
  top: Entry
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
  readonly #into: SwapInit
  /** The `top` is missing until its block is read. */
  #attempt: Partial<Attempt> | undefined
  #inPlace: { top: Entry; nodeIds: Set<BlockId> } | undefined

  constructor({ folder, stagingPath, store, modes = 'all', life, setAside }: FolderCopyInit) {
    const records = new Records(store)
    this.records = records
    this.holdings = new Holdings(records)
    const staging = new Staging(stagingPath, this.holdings, modes)
    this.staging = staging
    const onForeign = setAside ?? this.#refuse
    this.#into = { folder, records, staging, onForeign, isExclusive: setAside !== undefined }
    this.fetcher = new Fetcher((peerId, reason) =>
      life.emit({ type: 'holder-dropped', peerId, reason }),
    )
    life.defer(() => this.fetcher.stop())
    life.defer(() => records.flush())
  }

  /** Of the last `sync`. Until it `isListed`, more may turn up. */
  get progress(): Filling['progress'] & { isListed: boolean } {
    const { filling, listing, top } = this.#attempt ?? {}
    const progress = filling?.progress ?? { files: 0, wholeFiles: 0, bytes: 0, writtenBytes: 0 }
    return { ...progress, isListed: top !== undefined && listing?.queue.isDone === true }
  }

  /** No `sync` has begun since the last `prune`. */
  get isPruned(): boolean {
    return this.#attempt === undefined
  }

  /** In the version of the last whole `sync`. */
  cidAt(path: string): CID | undefined {
    let entry = this.#inPlace?.top
    for (const name of path === '' ? [] : path.split('/')) entry = entry?.children?.get(name)
    return entry && cidOf(entry)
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
    const index = await this.#indexFolder(signal)
    for (const part of this.staging.recover())
      await indexFile({ holdings: this.holdings, signal, index }, part)
    for await (const id of this.records.frameIds()) {
      if (this.records.frame(id)?.dataBytes === 0) index.set(id, null)
    }
    this.holdings.replaceIndex(index)
  }

  /**
   * Makes the folder hold that version. Undefined if it was not approved.
   *
   * @throws A `BadContentError`; an error about the disk; the signal's reason. It waits for missing blocks.
   */
  sync(version: Version, options: SyncOptions): Promise<Synced | undefined> {
    return this.#asJob(options.signal, this.fetcher, (job) => this.#sync(job, version, options))
  }

  /** The same, if every block that it takes is on disk. Otherwise undefined. */
  syncFromDisk(version: Version, signal: AbortSignal): Promise<Synced | undefined> {
    return this.#fromDisk(signal, (job) => this.#sync(job, version, {}))
  }

  /** After a `sync` that was given up: puts its whole files in place, unless that would mix versions. */
  async salvage(signal: AbortSignal): Promise<void> {
    const { top, filling } = this.#attempt ?? {}
    if (top === undefined || filling === undefined || filling.progress.wholeFiles === 0) return
    await this.#fromDisk(signal, async (job) => {
      measure(top)
      const changes = await new Comparison(job, this.#into).changes(top)
      if (changes.some((change) => change.type !== 'put' || change.stamp !== undefined)) return
      const ready = changes.filter((change) => isReady(change, filling))
      await new Swap(this.#into).run(ready, job.signal)
    })
  }

  /** Whether the folder still holds what the last whole `sync` left there, and nothing else. */
  isIntact(signal: AbortSignal): Promise<boolean> {
    return this.#asJob(signal, this.fetcher, async (job) => {
      const top = this.#inPlace?.top
      return top !== undefined && (await new Comparison(job, this.#into).changes(top)).length === 0
    })
  }

  /** After a whole `sync`: forgets every block and path that is not of that version. */
  async prune(signal: AbortSignal): Promise<void> {
    const index = await this.#indexFolder(signal)
    for (const id of this.#inPlace?.nodeIds ?? []) index.set(id, null)
    this.holdings.replaceIndex(index)
    this.#attempt = undefined
    await this.staging.remove()
    for await (const id of this.records.frameIds()) {
      if (!index.has(id)) this.records.setFrame(id, undefined)
    }
    await this.records.flush()
  }

  async #sync(
    job: Job,
    { root, path, name, isNested }: Version,
    { approve, beforeSwap }: Omit<SyncOptions, 'signal'>,
  ): Promise<Synced | undefined> {
    const { staging } = this.#into
    staging.open()
    const [listing, filling] = [new Listing(job, staging), new Filling(job, staging)]
    this.#attempt = { listing, filling }
    const rootLink = at('', () => linkTo(root))
    const top = await listing.start(rootLink, path, name, isNested)
    const attempt = { job, listing, filling, top, comparison: new Comparison(job, this.#into) }
    this.#attempt = attempt
    // A folder's block that nobody has must not keep the other files from being fetched.
    const waits = new Backoff(FIRST_PARTIAL_PLAN_MS, LAST_PARTIAL_PLAN_MS)
    while (!(await listing.queue.done(waits.next()))) await this.#plan(attempt)
    if (approve?.(measure(top)) === false) return undefined
    await new Swap(this.#into).run(await this.#awaitFiles(attempt), job.signal, beforeSwap)
    this.#inPlace = { top, nodeIds: listing.nodeIds }
    return { ...measure(top), isWrapped: listing.isWrapped }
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
    return withController(stopped, (ending) => {
      const fail = (error: unknown): void => ending.abort(error)
      return work({ supply, holdings: this.holdings, signal: ending.signal, fail })
    }).finally(() => supply?.cancelAll())
  }

  /**
   * The user may change the folder while files are fetched, so the last look comes after that. It
   * also looks while nothing comes, since the user may put back a file that no holder has.
   */
  async #awaitFiles(attempt: Attempt): Promise<Change[]> {
    const { filling } = attempt
    for (let isStalled = false; ; ) {
      const startedAtMs = performance.now()
      const changes = await this.#plan(attempt)
      attempt.job.signal.throwIfAborted()
      if (filling.queue.isDone) return changes
      if (isStalled && changes.every((each) => each.type !== 'put' || isReady(each, filling)))
        return changes
      const restMs = restAfterCheck(performance.now() - startedAtMs)
      let writtenBytes: number
      do {
        writtenBytes = filling.progress.writtenBytes
        isStalled = !(await filling.queue.done(restMs))
      } while (isStalled && filling.progress.writtenBytes !== writtenBytes)
    }
  }

  /** Refuses what cannot work, and has the files fetched that the folder lacks. */
  async #plan(attempt: Attempt): Promise<Change[]> {
    measure(attempt.top)
    const changes = await attempt.comparison.changes(attempt.top)
    const foreign = changes.find(({ type }) => type === 'foreign')
    if (foreign && !this.#into.isExclusive) this.#refuse(foreign)
    const puts = changes.filter((change) => change.type === 'put')
    // Work from the disk alone is on an earlier version, and the parts are those of the next.
    const isSpare = (part: Part) => !!attempt.job.supply && !attempt.filling.isAskedFor(part)
    makeRoom(this.#into, puts, isSpare, attempt.listing.queue.isDone)
    attempt.filling.add(puts.filter(({ entry }) => entry.type === 'file'))
    return changes
  }

  readonly #refuse = ({ path }: Foreign): never => {
    throw new Error(
      `${this.#into.folder}/${path} exists and is different, and is left as it is. Move it away, or name another folder.`,
    )
  }

  async #indexFolder(signal: AbortSignal): Promise<BlockIndex> {
    const index: BlockIndex = new Map()
    await indexFolder({ holdings: this.holdings, signal, index }, this.#into.folder, this.records)
    return index
  }
}

function isReady(change: Change, filling: Filling): boolean {
  if (change.type !== 'put') return false
  const { entry } = change
  return entry.type === 'file' ? filling.isWhole(entry) : entry.type !== 'unknown'
}

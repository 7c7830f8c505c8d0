import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { Fetcher } from '../../content/fetch/fetcher.js'
import { type BlockId, cidOf } from '../../content/unixfs/block.js'
import type { Modes } from '../../content/unixfs/modes.js'
import { at, linkTo } from '../../content/unixfs/read-node.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Backoff } from '../../runtime/loop.js'
import { statOf } from '../io/disk.js'
import { restAfterWalk } from '../io/walk.js'
import { type Change, Comparison } from './comparison.js'
import { Filling } from './filling.js'
import { HoldUp, splitChanges } from './holding-back.js'
import { type BlockIndex, Holdings } from './holdings.js'
import { type Job, NotOnDiskError, type StepQueue, withController } from './job.js'
import { Listing } from './listing.js'
import { Lookahead } from './lookahead.js'
import { borrowBlocks, indexFile, indexFolder } from './pieces.js'
import { Records } from './records.js'
import { makeRoom } from './room.js'
import type { Version } from './source.js'
import { type Destination, type Part, Staging } from './staging.js'
import { type Foreign, Swap, type SwapInit } from './swap.js'
import { type Entry, measure, type Totals } from './tree.js'

/** While folders are still missing, the files that are known are begun after this long. */
const FIRST_PARTIAL_PLAN_MS = 1_000
const LAST_PARTIAL_PLAN_MS = 30_000
const STANDING_CHECK_MS = 250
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

export interface FolderCopyInit extends Pick<Destination, 'ignores' | 'isAdopting'> {
  /** It exists. */
  folder: string
  /** On the same disk. It is made when needed. */
  stagingPath: string
  store: Datastore
  modes?: Modes
  /** The id of the peer whose name is followed. */
  owner?: string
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
  /** Awaited once all that is to be placed is on disk, before the folder is changed. */
  beforeSwap?(): Promise<void>
}

export interface Synced extends Totals {
  /** The content is under its `name`, and is not the folder itself. */
  isWrapped: boolean
  /** The paths that were left as they were, each with the CID that no holder has. */
  heldBack: ReadonlyMap<string, string>
}

/** What one `sync` works with. */
interface Attempt {
  job: Job
  listing: Listing
  filling: Filling
  comparison: Comparison
  top: Entry
  /** The folder is a mirror's, and holds files, of a version that had nothing held back. */
  keepsWholeVersion: boolean
  /** At its last look, all that it lacked was denied, and it had nothing to put in place. */
  isBlocked: boolean
}

/** `held-up`: the holders deny all that is left. `overdue`: so the rest is to be put in place. */
type Standing = 'working' | 'held-up' | 'overdue'

interface InPlace extends Pick<Synced, 'heldBack'> {
  top: Entry
  nodeIds: Set<BlockId>
  /** Kept if paths are ignored, since their first blocks are in no file and are needed to list again. */
  listing?: Listing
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
  readonly #into: SwapInit
  readonly #owner: string | undefined
  readonly #lookahead: Lookahead
  /** The `top` is missing until its block is read. */
  #attempt: Partial<Attempt> | undefined
  #inPlace: InPlace | undefined
  /** A new one after each whole version. */
  #holdUp = new HoldUp()
  /** The folder's device and inode, at the last `recover`. */
  #identity: string | undefined
  #isSyncing = false

  constructor(init: FolderCopyInit) {
    const { folder, stagingPath, store, modes = 'all', owner, life, setAside } = init
    const records = new Records(store)
    this.records = records
    this.holdings = new Holdings(records)
    const staging = new Staging(stagingPath, this.holdings, modes)
    this.staging = staging
    const onForeign = setAside ?? this.#refuse
    this.#into = {
      folder,
      records,
      staging,
      onForeign,
      isExclusive: setAside !== undefined,
      ignores: init.ignores,
      isAdopting: init.isAdopting,
      requireFolder: this.#requireFolder,
    }
    this.#owner = owner
    this.fetcher = new Fetcher((peerId, reason) =>
      life.emit({ type: 'holder-dropped', peerId, reason }),
    )
    this.#lookahead = new Lookahead(this.fetcher, this.holdings)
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

  /** In the version of the last finished `sync`. */
  cidAt(path: string): CID | undefined {
    let entry = this.#inPlace?.top
    for (const name of path === '' ? [] : path.split('/')) entry = entry?.children?.get(name)
    return entry && cidOf(entry)
  }

  /** The holders deny all that the `sync` under way lacks. */
  get isDenied(): boolean {
    return this.fetcher.wants.denial(this.#owner) !== undefined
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
    const index = await this.#indexFolder(signal)
    for (const part of this.staging.recover())
      await indexFile({ holdings: this.holdings, signal, index }, part)
    for await (const id of this.records.frameIds()) {
      if (this.records.frame(id)?.dataBytes === 0) index.set(id, null)
    }
    this.holdings.replaceIndex(index)
  }

  /**
   * Makes the folder hold that version, but for what is held back. Undefined if it was not approved.
   * With the same version again, it waits for what was held back.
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
  preview(version: Version, signal: AbortSignal): Promise<Totals & { changes: Change[] }> {
    return this.#asJob(signal, this.fetcher, async (job) => {
      this.staging.open()
      const listing = new Listing(job, this.staging)
      const root = at('', () => linkTo(version.root))
      const top = await listing.start(root, version.path, version.name)
      await listing.queue.done()
      return { ...measure(top), changes: await new Comparison(job, this.#into).changes(top) }
    })
  }

  /** After a `sync` that was given up: puts its whole files in place, unless that would mix versions. */
  async salvage(signal: AbortSignal): Promise<void> {
    const { top, filling } = this.#attempt ?? {}
    if (top === undefined || filling === undefined || filling.progress.wholeFiles === 0) return
    await this.#fromDisk(signal, async (job) => {
      measure(top)
      const changes = await new Comparison(job, this.#into).changes(top)
      const { ready } = splitChanges(changes, filling)
      if (ready.some((change) => change.type !== 'put' || change.stamp !== undefined)) return
      await new Swap(this.#into).run(ready, job.signal)
    })
  }

  /** Whether the folder still holds what the last finished `sync` left there, and nothing else. */
  isIntact(signal: AbortSignal): Promise<boolean> {
    return this.#asJob(signal, undefined, async (job) => {
      if (this.#inPlace === undefined) return false
      const { top, heldBack } = this.#inPlace
      const changes = await new Comparison(job, this.#into).changes(top)
      return changes.every(({ type, path }) => type !== 'foreign' && heldBack.has(path))
    })
  }

  /** After a finished `sync`: forgets every block and path that is not of that version. */
  async prune(signal: AbortSignal): Promise<void> {
    const { nodeIds = [], filling, listing } = this.#inPlace ?? {}
    const index = await this.#indexFolder(signal)
    for (const id of nodeIds) index.set(id, null)
    // What has come of a held-back file is most of its next state too.
    if (filling) this.staging.trim([], (part) => !filling.isAskedFor(part), -1)
    for (const part of filling ? this.staging.parts() : [])
      await indexFile({ holdings: this.holdings, signal, index }, part)
    this.holdings.replaceIndex(index)
    this.#attempt = undefined
    if (!filling) await this.staging.remove()
    for await (const id of this.records.frameIds()) {
      if (!index.has(id) && !listing?.has(id)) this.records.setFrame(id, undefined)
    }
    await this.records.flush()
  }

  async #sync(
    job: Job,
    { root, path, name, isNested }: Version,
    { approve, beforeSwap }: Omit<SyncOptions, 'signal'>,
  ): Promise<Synced | undefined> {
    const { staging } = this.#into
    this.#requireFolder()
    staging.open()
    const [listing, filling] = [new Listing(job, staging), new Filling(job, staging)]
    this.#attempt = { listing, filling }
    const rootLink = at('', () => linkTo(root))
    const top = await listing.start(rootLink, path, name, isNested)
    const keepsWholeVersion =
      this.#into.isExclusive && !this.#inPlace?.heldBack.size && (await this.hasFiles())
    const comparison = new Comparison(job, this.#into)
    const attempt = { job, listing, filling, comparison, top, keepsWholeVersion, isBlocked: false }
    this.#attempt = attempt
    const changes = await this.#awaitChanges(attempt, approve)
    if (changes === undefined) return undefined
    const { ready, heldBack } = changes
    await new Swap(this.#into).run(ready, job.signal, beforeSwap)
    const isWhole = heldBack.size === 0
    if (isWhole) this.#holdUp = new HoldUp()
    this.#inPlace = { top, nodeIds: listing.nodeIds, heldBack, ...(!isWhole && { filling }) }
    if (this.#into.ignores) this.#inPlace.listing = listing
    return { ...measure(top), isWrapped: listing.isWrapped, heldBack }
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
      const early = (id: BlockId) => this.#lookahead.get(id)
      return work({ supply, holdings: this.holdings, early, signal: ending.signal, fail })
    })
  }

  /**
   * The user may change the folder while files are fetched, so the last look comes after that. It
   * also looks while nothing comes, since the user may put back a file that no holder has.
   */
  async #awaitChanges(
    attempt: Attempt,
    approve: SyncOptions['approve'] = () => true,
  ): Promise<ReturnType<typeof splitChanges> | undefined> {
    const { job, listing, filling, top } = attempt
    // A folder's block that nobody has must not keep the other files from being fetched.
    const waits = new Backoff(FIRST_PARTIAL_PLAN_MS, LAST_PARTIAL_PLAN_MS)
    await this.#rest(attempt, listing.queue, waits.next(), 'working')
    for (let isStalled = false; ; ) {
      const [isListed, before] = [listing.queue.isDone, this.#standing(attempt)]
      if (isListed && !approve(measure(top))) return undefined
      const [startedAtMs, nodes] = [performance.now(), listing.nodeIds.size]
      const changes = await this.#plan(attempt)
      job.signal.throwIfAborted()
      if (isListed && filling.queue.isDone) return { ready: changes, heldBack: new Map() }
      const split = splitChanges(changes, filling)
      if (isListed && isStalled && split.heldBack.size === 0) return split
      // A folder that came during the look has entries that the changes know nothing of.
      const isSettled = this.#standing(attempt) === before && listing.nodeIds.size === nodes
      const standing = isSettled ? before : 'working'
      const isNews = split.ready.length > 0 || top.id !== this.#inPlace?.top.id
      if (standing === 'overdue' && isNews && approve(measure(top))) return split
      attempt.isBlocked = standing !== 'working'
      const restMs = isListed ? restAfterCheck(performance.now() - startedAtMs) : waits.next()
      isStalled = await this.#rest(attempt, (isListed ? filling : listing).queue, restMs, standing)
      attempt.isBlocked = false
    }
  }

  /** False once `queue` is done. True if it is time for another look before that. */
  async #rest(attempt: Attempt, queue: StepQueue, restMs: number, was: Standing): Promise<boolean> {
    const { progress } = attempt.filling
    let [dueAtMs, writtenBytes] = [performance.now() + restMs, progress.writtenBytes]
    while (!(await queue.done(STANDING_CHECK_MS))) {
      const standing = this.#standing(attempt)
      if (standing !== was && standing !== 'working') return true
      if (performance.now() < dueAtMs) continue
      if (queue === attempt.listing.queue || progress.writtenBytes === writtenBytes) return true
      dueAtMs = performance.now() + restMs
      writtenBytes = progress.writtenBytes
    }
    return false
  }

  #standing({ job, listing, filling, top, keepsWholeVersion }: Attempt): Standing {
    const isIdle = listing.queue.isIdle && filling.queue.isIdle
    const isWaiting = isIdle && !(listing.queue.isDone && filling.queue.isDone)
    const denial = isWaiting && job.supply?.wants.denial(this.#owner)
    if (!denial) return 'working'
    return this.#holdUp.isOver(top.id, denial, keepsWholeVersion) ? 'overdue' : 'held-up'
  }

  /** Refuses what cannot work, and has the files fetched that the folder lacks. */
  async #plan(attempt: Attempt): Promise<Change[]> {
    this.#requireFolder()
    measure(attempt.top)
    const changes = await attempt.comparison.changes(attempt.top)
    const foreign = changes.find(({ type }) => type === 'foreign')
    if (foreign && !this.#into.isExclusive) this.#refuse(foreign)
    const puts = changes.filter((change) => change.type === 'put')
    // Work from the disk alone is on an earlier version, and the parts are those of the next.
    const isSpare = (part: Part) => !!attempt.job.supply && !attempt.filling.isAskedFor(part)
    makeRoom(this.#into, puts, isSpare, attempt.listing.queue.isDone)
    if (this.#into.isAdopting) await this.#borrow(attempt, changes)
    attempt.filling.add(puts.filter(({ entry }) => entry.type === 'file'))
    return changes
  }

  async #borrow({ job, filling }: Attempt, changes: Change[]): Promise<void> {
    const { folder, staging } = this.#into
    const foreign = new Set(
      changes.filter(({ type }) => type === 'foreign').map(({ path }) => path),
    )
    for (const change of changes) {
      if (change.type !== 'put' || change.entry.type !== 'file' || !foreign.has(change.path))
        continue
      if (!filling.isAskedFor(staging.partOf(change.entry)))
        await borrowBlocks(job, `${folder}/${change.path}`, change.entry)
    }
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

  async #indexFolder(signal: AbortSignal): Promise<BlockIndex> {
    const index: BlockIndex = new Map()
    await indexFolder({ holdings: this.holdings, signal, index }, this.#into)
    return index
  }
}

function identityOf(folder: string): string {
  const stats = statOf(folder)
  return `${stats?.dev} ${stats?.ino}`
}

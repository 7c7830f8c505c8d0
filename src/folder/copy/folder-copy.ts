import { setMaxListeners } from 'node:events'
import { statfsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Datastore } from 'interface-datastore'
import type { CID } from 'multiformats/cid'
import { count, size } from '../../common/words.js'
import type { BlockSupply } from '../../content/fetch/fetcher.js'
import type { BlockId } from '../../content/unixfs/block.js'
import { isInline } from '../../content/unixfs/hashes.js'
import { linkTo } from '../../content/unixfs/read-node.js'
import { breathe, stampOf, statOf } from './disk.js'
import { Filling, type WantedFile } from './filling.js'
import { type BlockIndex, Holdings } from './holdings.js'
import { Listing } from './listing.js'
import { indexFile } from './pieces.js'
import { linkOfKey, Records } from './records.js'
import { Staging } from './staging.js'
import { type Change, Survey } from './survey.js'
import { type Foreign, Swap } from './swap.js'
import { type Entry, type Folding, measure, type Totals } from './tree.js'
import { at, type Job } from './walk.js'

/** While folders are still missing, the files that are known are begun after this long. */
const FIRST_PARTIAL_SURVEY_MS = 1_000
const LAST_PARTIAL_SURVEY_MS = 30_000

export interface FolderCopyInit {
  /** It exists. */
  folder: string
  /** On the same disk. It is made when needed. */
  stagingPath: string
  store: Datastore
  supply: BlockSupply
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
  top?: Entry
}

/**
 * The engine of `get` and `mirror`. It lists a version, surveys the folder, fills what is lacking
 * in the staging folder, and swaps that in. Each step starts from what is on disk, so it resumes.
 */
export class FolderCopy {
  readonly holdings: Holdings
  readonly records: Records
  readonly staging: Staging
  readonly #init: FolderCopyInit
  #fold: Folding | undefined
  #attempt: Attempt | undefined
  #inPlace: { top: Entry; nodeIds: Set<BlockId> } | undefined

  constructor(init: FolderCopyInit) {
    this.#init = init
    this.records = new Records(init.store)
    this.holdings = new Holdings(this.records)
    this.staging = new Staging(init.stagingPath, this.holdings)
  }

  /** Of the last `sync`. Until it `isListed`, more may turn up. */
  get progress(): Filling['progress'] & { isListed: boolean } {
    const { filling, listing, top } = this.#attempt ?? {}
    const progress = filling?.progress ?? { files: 0, wholeFiles: 0, bytes: 0, writtenBytes: 0 }
    return { ...progress, isListed: top !== undefined && listing?.walk.isDone === true }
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
    const job = { holdings: this.holdings, signal }
    for (const part of this.staging.recover())
      await indexFile(job, index, { ...part, isTrusted: false })
    for await (const id of this.records.frameIds()) {
      if (this.records.frame(id)?.dataBytes === 0) index.set(id, null)
    }
    this.#setIndex(index)
  }

  /**
   * Makes the folder hold that version. Undefined if it was not approved.
   *
   * @throws A `BadContentError`; an error about the disk; the signal's reason. It waits for missing blocks.
   */
  sync(version: Version, { signal, approve }: SyncOptions): Promise<Synced | undefined> {
    return this.#asJob(signal, async (job) => {
      const { staging } = this
      staging.open()
      this.#fold ??= staging.folding()
      const filling = new Filling(job, staging)
      const listing = new Listing({
        job,
        fold: this.#fold,
        onData: (link, { data }) => staging.write(staging.partOf(link), link, 0, data),
      })
      const attempt: Attempt = { job, listing, filling }
      this.#attempt = attempt
      const { root, path, name, isNested = false } = version
      const top = await listing.start(
        at('', () => linkTo(root)),
        path,
        name,
        isNested,
      )
      attempt.top = top
      const survey = this.#survey(job)
      await this.#awaitListing(attempt, top, survey)
      if (approve?.(measure(top)) === false) return undefined
      // The user may change the folder while files are fetched, so the last look comes after that.
      let changes = await this.#plan(attempt, top, survey)
      while (!filling.walk.isDone) {
        await filling.walk.done()
        changes = await this.#plan(attempt, top, survey)
      }
      await this.#swap(job, changes)
      this.#inPlace = { top, nodeIds: listing.nodeIds }
      return { ...measure(top), isWrapped: listing.isWrapped }
    })
  }

  /** After a `sync` that was given up: puts its whole files in place, unless that would mix versions. */
  async salvage(signal: AbortSignal): Promise<void> {
    const { top, filling } = this.#attempt ?? {}
    if (top === undefined || filling === undefined || filling.progress.wholeFiles === 0) return
    await this.#asJob(signal, async (job) => {
      measure(top)
      const changes = await this.#survey(job).changes(top)
      if (changes.some((change) => change.type !== 'put' || change.stamp !== undefined)) return
      const isReady = (entry: Entry): boolean =>
        entry.type === 'file' ? filling.isWhole(entry) : entry.type !== 'unknown'
      await this.#swap(
        job,
        changes.filter((change) => change.type === 'put' && isReady(change.entry)),
      )
    })
  }

  /** Whether the folder still holds what the last whole `sync` left there, and nothing else. */
  isIntact(signal: AbortSignal): Promise<boolean> {
    return this.#asJob(signal, async (job) => {
      const top = this.#inPlace?.top
      return top !== undefined && (await this.#survey(job).changes(top)).length === 0
    })
  }

  /** After a whole `sync`: forgets every block and path that is not of that version. */
  async prune(signal: AbortSignal): Promise<void> {
    const index = await this.#indexFolder(signal)
    for (const id of this.#inPlace?.nodeIds ?? []) index.set(id, null)
    this.#setIndex(index)
    this.#attempt = undefined
    await this.staging.remove()
    for await (const id of this.records.frameIds()) {
      if (!index.has(id)) this.records.setFrame(id, undefined)
    }
    await this.records.flush()
  }

  async #asJob<Result>(stopped: AbortSignal, work: (job: Job) => Promise<Result>): Promise<Result> {
    const ending = new AbortController()
    const { signal } = ending
    const fail = (error: unknown): void => ending.abort(error)
    const passOn = (): void => fail(stopped.reason)
    setMaxListeners(0, signal)
    stopped.throwIfAborted()
    stopped.addEventListener('abort', passOn)
    try {
      return await work({ supply: this.#init.supply, holdings: this.holdings, signal, fail })
    } finally {
      stopped.removeEventListener('abort', passOn)
      ending.abort()
      this.#init.supply.cancelAll()
    }
  }

  #survey(job: Job): Survey {
    const { folder, setAside } = this.#init
    const fold = this.#fold as Folding
    return new Survey({
      job,
      folder,
      records: this.records,
      fold,
      isExclusive: setAside !== undefined,
    })
  }

  /** A folder's block that nobody has must not keep the other files from being fetched. */
  async #awaitListing(attempt: Attempt, top: Entry, survey: Survey): Promise<void> {
    const { signal } = attempt.job
    const listed = attempt.listing.walk.done().then(() => true)
    // It is not awaited during a survey.
    listed.catch(() => {})
    for (
      let waitMs = FIRST_PARTIAL_SURVEY_MS;
      ;
      waitMs = Math.min(2 * waitMs, LAST_PARTIAL_SURVEY_MS)
    ) {
      if (await Promise.race([listed, sleep(waitMs, false, { signal }).catch(() => listed)])) return
      await this.#plan(attempt, top, survey)
    }
  }

  /** Refuses what cannot work, and has the files fetched that the folder lacks. */
  async #plan({ filling }: Attempt, top: Entry, survey: Survey): Promise<Change[]> {
    measure(top)
    const changes = await survey.changes(top)
    const foreign = changes.find(({ type }) => type === 'foreign')
    if (foreign && this.#init.setAside === undefined) this.#refuse(foreign)
    const puts = changes.filter((change) => change.type === 'put')
    this.#requireRoom(puts)
    filling.add(puts.filter(({ entry }) => entry.type === 'file'))
    return changes
  }

  #requireRoom(puts: readonly WantedFile[]): void {
    const { bavail, bsize, files, ffree } = statfsSync(this.#init.folder)
    const staged = new Set<BlockId>()
    let [bytes, entries] = [0, 0]
    for (const { entry } of puts) {
      const heldBytes = staged.has(entry.id) ? 0 : this.staging.diskBytesOf(entry)
      if (heldBytes > 0) staged.add(entry.id)
      else entries++
      if (entry.type === 'directory' || entry.type === 'symlink') continue
      bytes += Math.max(0, (entry.size ?? entry.totalBytes) - heldBytes)
    }
    const refuse = (needed: string, free: string): never => {
      throw new Error(
        `The content needs ${needed} more, and the disk of ${this.#init.folder} has room for ${free}`,
      )
    }
    if (bytes > bavail * bsize) refuse(size(bytes), size(bavail * bsize))
    if (files > 0 && entries > ffree) refuse(`${count(entries)} files`, count(ffree))
  }

  async #swap({ signal }: Job, changes: readonly Change[]): Promise<void> {
    const { folder, setAside } = this.#init
    const { records, staging } = this
    const onForeign = setAside ?? this.#refuse
    const swap = new Swap({
      folder,
      records,
      staging,
      signal,
      onForeign,
      isExclusive: setAside !== undefined,
    })
    await swap.prepare(changes)
    signal.throwIfAborted()
    await swap.make(changes)
  }

  readonly #refuse = ({ path }: Foreign): never => {
    throw new Error(
      `${this.#init.folder}/${path} exists and is different, and is left as it is. Move it away, or name another folder.`,
    )
  }

  /** Also forgets the paths that hold nothing any more. */
  async #indexFolder(signal: AbortSignal): Promise<BlockIndex> {
    const index: BlockIndex = new Map()
    const job = { holdings: this.holdings, signal }
    for await (const [path, { forms, stamp }] of this.records.allPlaced()) {
      await breathe(signal)
      const file = { path: `${this.#init.folder}/${path}` }
      const stats = statOf(file.path)
      if (stats === undefined) this.records.setPlaced(path, undefined)
      if (!stats?.isFile()) continue
      const isTrusted = stampOf(stats) === stamp
      for (const form of isTrusted ? forms.slice(0, 1) : forms) {
        const link = form[0] === 'f' ? linkOfKey(form.slice(1)) : undefined
        if (link)
          await indexFile(job, index, { file, link, sizeOnDisk: Number(stats.size), isTrusted })
      }
    }
    return index
  }

  #setIndex(index: BlockIndex): void {
    for (const id of index.keys()) if (isInline(id)) index.delete(id)
    this.holdings.replaceIndex(index)
  }
}

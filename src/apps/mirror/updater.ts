import { Key } from 'interface-datastore'
import { CID } from 'multiformats/cid'
import { BadContentError } from '../../content/unixfs/read-node.js'
import { stampAt } from '../../files/io/stamps.js'
import { restAfterCheck } from '../../files/sync/attempt.js'
import type { HolderSearch } from '../../files/sync/holder-search.js'
import { areAllBusy, busyAmong } from '../../files/sync/holding-back.js'
import { isSameVersion, LatestVersion } from '../../files/sync/latest-version.js'
import { asMissing, type Missing, ProgressMeter } from '../../files/sync/progress.js'
import type { Version } from '../../files/sync/source.js'
import { describeError } from '../../runtime/errors.js'
import { Backoff, Loop } from '../../runtime/loop.js'
import { isText, isTexts, parsesAs, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { ignoredEvent } from './ignore-list.js'
import { isChangingSource, noteSource } from './last-source.js'
import type { MirrorCopy } from './mirror-copy.js'
import { hasFilesToLose, UnmountedError } from './own-folder.js'
import type { MirrorEvent, UpdateStatus } from './types.js'

const SAMPLE_MS = 500
const STALL_SHOWN_MS = 5_000
const STALL_WARNING_MS = 30_000

const IN_PLACE_KEY = new Key('/mirror/in-place')
const IN_PLACE = new VersionedJson<{ root: string; path: readonly string[]; name: string }>({
  version: 1,
  parse: shaped({ root: parsesAs(CID.parse), path: isTexts, name: isText }),
})

interface UpdaterInit extends MirrorCopy {
  search: HolderSearch
  signal: AbortSignal
  emit(event: MirrorEvent): void
}

/** Keeps the folder equal to the newest version that may be put in place. */
export class Updater {
  inPlace: { version: Version; files: number; bytes: number; heldBack?: Missing } | undefined
  readonly #init: UpdaterInit
  readonly #chase: LatestVersion
  readonly #meter: ProgressMeter
  /** The last version whose swap was begun, in this run or an earlier one. */
  #kept: Version | undefined
  /** The latest version, if it is empty or its content is at fault. */
  #refused: { version: Version; problem?: string } | undefined
  #fetching: Version | undefined
  #failure: string | undefined
  /** Why a newer version than the latest cannot be begun. */
  #unsaved: string | undefined
  #versionsMirrored = 0
  #isFirstRound = true
  /** When the whole folder is next checked for local changes. */
  #lookAtMs = 0
  /** Of the folder itself, as the last round left it. */
  #folderStamp: string | undefined
  #loop: Loop | undefined

  constructor(init: UpdaterInit) {
    this.#init = init
    this.#chase = new LatestVersion(init.copy, init.search)
    this.#meter = new ProgressMeter(init.copy, init.copy.fetcher)
  }

  noteUnsaved(root: CID, error: unknown): void {
    const reason = `The state folder cannot be written. ${describeError(error)}`
    if (reason !== this.#unsaved)
      this.#init.emit({ type: 'update-failed', root: `${root}`, reason })
    this.#unsaved = reason
  }

  offer(version: Version): void {
    this.#unsaved = undefined
    if (isSameVersion(version, this.#chase.latest)) return
    this.#chase.offer(version)
    this.#init.runs.limit()
    this.#loop?.wake()
  }

  /** Reads what the last run left. Call it before `run` or `round`. */
  async restore(): Promise<void> {
    const saved = await IN_PLACE.get(this.#init.store, IN_PLACE_KEY)
    this.#kept = saved && { ...saved, root: CID.parse(saved.root) }
  }

  /** Until the abort. */
  async run(): Promise<void> {
    const { signal, runs, emit } = this.#init
    const retry = new Backoff(2_000, 60_000)
    const onFailure = (error: unknown): void => {
      const [root, reason] = [`${this.#chase.latest?.root}`, describeError(error)]
      if (reason !== this.#failure) emit({ type: 'update-failed', root, reason })
      this.#failure = reason
      if (error instanceof UnmountedError) retry.reset()
    }
    this.#loop = new Loop({ signal, retry, onFailure }, () => this.round())
    await this.#loop.done.finally(() => runs.idle())
  }

  status(): Omit<UpdateStatus, 'setAside' | 'setAsideFiles'> {
    const { latest } = this.#chase
    const progress = this.#meter.sample()
    const isFetching = this.#fetching !== undefined
    const missing =
      isFetching && progress.stalledMs > STALL_SHOWN_MS ? this.#meter.missing() : undefined
    const refused = this.#refused?.version === latest ? this.#refused : undefined
    const problem = this.#unsaved ?? this.#failure ?? refused?.problem
    let state: UpdateStatus['state'] = 'fetching'
    const heldBack = this.inPlace?.heldBack
    const isWhole = !isFetching && !heldBack
    if (this.#unsaved !== undefined) state = 'failed'
    else if (latest === undefined) state = 'resolving'
    else if (problem !== undefined && !isFetching) state = 'failed'
    else if (refused !== undefined && !isFetching) state = 'empty-refused'
    else if (isSameVersion(this.inPlace?.version, latest) && isWhole) state = 'in-step'
    return {
      state,
      latest: latest?.root.toString(),
      progress: isFetching ? progress : undefined,
      missing,
      heldBack,
      run: this.#init.runs.status(),
      problem: missing && state !== 'failed' ? this.#init.search.problem : problem,
      versionsMirrored: this.#versionsMirrored,
      fetchedBlocks: progress.fetchedBlocks,
      fetchedBytes: progress.fetchedBytes,
    }
  }

  /** Does what is due, and returns how long to rest. */
  async round(): Promise<number> {
    const { copy, claim, setAside, signal } = this.#init
    if (this.#chase.latest === undefined) return Infinity
    const hasFailed = this.#failure !== undefined
    await this.#awaitRun()
    await claim()
    if (hasFailed) await copy.recover(signal)
    await setAside.moveOut()
    if (this.#isFirstRound) await this.#disownOtherSource()
    if (this.#isFirstRound) await this.#takeUpKept(this.#chase.latest)
    await this.#awaitRun()
    const startedAtMs = performance.now()
    const isInPlace = this.inPlace !== undefined && !hasFailed
    const isLookDue = !isInPlace || this.#isLookDue()
    const isIntact = isInPlace && (!isLookDue || (await copy.isIntact(signal)))
    const restMs = restAfterCheck(performance.now() - startedAtMs, this.inPlace?.files)
    if (isInPlace && !isIntact) await copy.recover(signal)
    await this.#chase.run(signal, async (latest, signal) => {
      // If the origin has taken a version back, what was fetched of that must go.
      const isInStep =
        isIntact && copy.isPruned && !this.inPlace?.heldBack && isSameVersion(latest, this.#kept)
      if (latest !== this.#refused?.version && !isInStep) await this.#tryLatest(latest, signal)
      if (latest === this.#refused?.version && this.#kept && !isIntact)
        await this.#putInPlace(this.#kept, signal, true)
    })
    this.#failure = undefined
    this.#folderStamp = stampAt(this.#init.plan.folder)
    if (isLookDue) this.#lookAtMs = performance.now() + restMs
    // What is held back is asked for again at once, and for as long as it takes.
    const isWaiting = this.inPlace?.heldBack && this.#chase.latest !== this.#refused?.version
    return isWaiting ? 0 : Math.max(0, this.#lookAtMs - performance.now())
  }

  /**
   * An update checks only what it changes. But the user's command is to find the version alone, and
   * one `stat` tells of a folder that was emptied or replaced.
   */
  #isLookDue(): boolean {
    const { folder, onVersion } = this.#init.plan
    if (onVersion || this.inPlace?.heldBack) return true
    return performance.now() >= this.#lookAtMs || stampAt(folder) !== this.#folderStamp
  }

  /** The folder is left alone, and not even looked at, while the user's command runs. */
  async #awaitRun(): Promise<void> {
    await this.#init.runs.idle(!isSameVersion(this.#chase.latest, this.inPlace?.version))
    this.#init.signal.throwIfAborted()
  }

  /** Its files may be the last copy, so they are set aside as the user's are. Their blocks stay of use. */
  async #disownOtherSource(): Promise<void> {
    const { store, plan, copy } = this.#init
    if (!(await isChangingSource(store, plan))) return
    await store.delete(IN_PLACE_KEY)
    this.#kept = undefined
    await copy.records.forgetPlaced()
  }

  /** A kill may have cut its swap short, and the newer version may never be had. */
  async #takeUpKept(latest: Version): Promise<void> {
    const { copy, runs, signal, emit } = this.#init
    const version = this.#kept
    this.#isFirstRound = false
    // With another name it came from another source.
    if (version?.name !== latest.name || isSameVersion(version, latest)) return
    const synced = await copy.syncFromDisk(version, signal)
    if (synced === undefined) return
    await runs.noteBusy(version, busyAmong(synced.heldBack))
    this.inPlace = { version, files: synced.files, bytes: synced.bytes }
    this.#versionsMirrored++
    emit({ type: 'mirrored', root: `${version.root}` })
    runs.placed(version)
  }

  async #tryLatest(version: Version, signal: AbortSignal): Promise<void> {
    const { copy, plan, emit } = this.#init
    const root = `${version.root}`
    let problem: string | undefined
    try {
      // Before the first version, what the folder has is adopted, and in no record.
      const hasFiles = (!this.#kept && hasFilesToLose(plan)) || (await copy.hasFiles())
      if (await this.#putInPlace(version, signal, plan.allowEmpty || !hasFiles)) return
    } catch (error) {
      if (!(error instanceof BadContentError)) throw error
      problem = error.message
    }
    if (this.inPlace !== undefined || !(await copy.hasFiles())) await copy.prune(signal)
    this.#refused = { version, problem }
    if (problem === undefined) emit({ type: 'empty-refused', root })
    else emit({ type: 'update-failed', root, reason: problem })
  }

  async #putInPlace(version: Version, signal: AbortSignal, mayBeEmpty: boolean): Promise<boolean> {
    const { plan, copy, search, store, setAside, runs, emit } = this.#init
    const root = `${version.root}`
    const isNews = !isSameVersion(version, this.inPlace?.version) || !!this.inPlace?.heldBack
    if (!isSameVersion(version, this.#kept)) emit({ type: 'fetching', root })
    search.lookFor(version.root)
    this.#fetching = version
    let heldBack: Missing | undefined
    let isRunnable = true
    const sampler = this.#watchForStall(root)
    try {
      const synced = await copy.sync(version, {
        signal,
        approve: ({ files }) => mayBeEmpty || files > 0,
        beforeSwap: async (isIdle) => {
          await runs.beforeSwap(version, isIdle, signal)
          await noteSource(store, plan)
          await IN_PLACE.put(store, IN_PLACE_KEY, { root, path: version.path, name: version.name })
          this.#kept = version
        },
      })
      if (synced === undefined) return false
      await runs.noteBusy(version, busyAmong(synced.heldBack))
      if (copy.ignored.size > 0 && !isSameVersion(version, this.inPlace?.version))
        emit(ignoredEvent(root, copy.ignored))
      heldBack = synced.heldBack.size > 0 ? asMissing(synced.heldBack) : undefined
      isRunnable = !heldBack || areAllBusy(synced.heldBack)
      this.inPlace = { version, files: synced.files, bytes: synced.bytes, heldBack }
      await setAside.moveOut()
      // Not `signal`: a newer version must not keep this one from being reported.
      await copy.prune(this.#init.signal)
    } finally {
      clearInterval(sampler)
      this.#fetching = undefined
    }
    if (isNews && !heldBack) this.#versionsMirrored++
    if (heldBack) emit({ type: 'held-back', root, missing: heldBack })
    else emit({ type: isNews ? 'mirrored' : 'restored', root })
    if (isRunnable) runs.placed(version)
    runs.reportSkipped()
    return true
  }

  #watchForStall(root: string): NodeJS.Timeout {
    let wasStalled = false
    return setInterval(() => {
      const isStalled = this.#meter.sample().stalledMs > STALL_WARNING_MS
      const isReported = this.inPlace?.heldBack && `${this.inPlace.version.root}` === root
      if (isStalled && !wasStalled && !isReported)
        this.#init.emit({ type: 'stalled', root, missing: this.#meter.missing() })
      wasStalled = isStalled
    }, SAMPLE_MS)
  }
}

import type { Fetcher } from '../../content/fetch/fetcher.js'
import { BadContentError } from '../../content/unixfs/read-node.js'
import { type FolderCopy, restAfterCheck, type Version } from '../../files/sync/folder-copy.js'
import type { HolderSearch } from '../../files/sync/holder-search.js'
import { isSameVersion, LatestVersion } from '../../files/sync/latest-version.js'
import { ProgressMeter } from '../../files/sync/progress.js'
import { describeError } from '../../runtime/errors.js'
import type { MirrorState } from './state.js'
import type { UpdateEvent, UpdateStatus } from './types.js'

const SAMPLE_MS = 500
const STALL_SHOWN_MS = 5_000
const STALL_WARNING_MS = 30_000
const FIRST_RETRY_MS = 2_000
const LONGEST_RETRY_MS = 60_000

interface UpdaterInit {
  copy: FolderCopy
  fetcher: Fetcher
  search: HolderSearch
  state: MirrorState
  allowEmpty: boolean
  signal: AbortSignal
  /** Throws if the folder is not the mirror's any more. */
  claim(): Promise<void>
  emit(event: UpdateEvent): void
}

/** Keeps the folder equal to the newest version that may be put in place. */
export class Updater {
  readonly chase: LatestVersion
  inPlace: { version: Version; files: number; bytes: number } | undefined
  readonly #init: UpdaterInit
  readonly #meter: ProgressMeter
  /** The last version whose swap was begun, in this run or an earlier one. */
  #kept: Version | undefined
  /** The latest version, if it is empty or its content is at fault. */
  #refused: { version: Version; problem?: string } | undefined
  #fetching: Version | undefined
  #failure: string | undefined
  #versionsMirrored = 0
  #isFirstRound = true

  constructor(init: UpdaterInit) {
    this.#init = init
    this.chase = new LatestVersion(() => init.search.isStuck)
    this.#meter = new ProgressMeter(init.copy, init.fetcher)
  }

  /** Until the abort. */
  async run(): Promise<void> {
    const { signal, state, emit } = this.#init
    this.#kept = await state.inPlace()
    const sampler = setInterval(this.#watchForStall(), SAMPLE_MS)
    signal.addEventListener('abort', () => clearInterval(sampler))
    if (signal.aborted) clearInterval(sampler)
    for (let failures = 0; ; ) {
      let restMs: number
      let seen = this.chase.latest
      try {
        restMs = await this.#round(failures > 0, (version) => {
          seen = version
        })
        failures = 0
        this.#failure = undefined
      } catch (error) {
        signal.throwIfAborted()
        const reason = describeError(error)
        if (reason !== this.#failure) emit({ type: 'update-failed', root: `${seen?.root}`, reason })
        this.#failure = reason
        restMs = Math.min(FIRST_RETRY_MS * 2 ** failures++, LONGEST_RETRY_MS)
      }
      await this.chase.newerThan(seen, restMs, signal)
    }
  }

  status(): Omit<UpdateStatus, 'setAside'> {
    const { latest } = this.chase
    const progress = this.#meter.sample()
    const isFetching = this.#fetching !== undefined
    const missing =
      isFetching && progress.stalledMs > STALL_SHOWN_MS ? this.#meter.missing() : undefined
    const refused = this.#refused?.version === latest ? this.#refused : undefined
    const problem = this.#failure ?? refused?.problem
    let state: UpdateStatus['state'] = 'fetching'
    if (latest === undefined) state = 'resolving'
    else if (problem !== undefined && !isFetching) state = 'failed'
    else if (refused !== undefined && !isFetching) state = 'empty-refused'
    else if (isSameVersion(this.inPlace?.version, latest) && !isFetching) state = 'in-step'
    return {
      state,
      latest: latest?.root.toString(),
      progress: isFetching ? progress : undefined,
      missing,
      problem: missing ? this.#init.search.problem : problem,
      versionsMirrored: this.#versionsMirrored,
      fetchedBlocks: progress.fetchedBlocks,
      fetchedBytes: progress.fetchedBytes,
    }
  }

  /** Does what is due, and returns how long to rest. */
  async #round(hasFailed: boolean, onLatest: (version: Version) => void): Promise<number> {
    const { copy, claim, signal } = this.#init
    if (this.chase.latest === undefined) return LONGEST_RETRY_MS
    await claim()
    if (this.#isFirstRound) await this.#takeUpKept(this.chase.latest)
    const startedAtMs = performance.now()
    const isIntact = this.inPlace !== undefined && !hasFailed && (await copy.isIntact(signal))
    if (hasFailed || (this.inPlace !== undefined && !isIntact)) await copy.recover(signal)
    const restMs = restAfterCheck(performance.now() - startedAtMs)
    await this.chase.run(signal, async (latest, signal) => {
      onLatest(latest)
      // If the origin has taken a version back, what was fetched of that must go.
      const isInStep = isIntact && copy.isPruned && isSameVersion(latest, this.#kept)
      if (latest !== this.#refused?.version && !isInStep) await this.#tryLatest(latest, signal)
      if (latest === this.#refused?.version && this.#kept && !isIntact)
        await this.#putInPlace(this.#kept, signal, true)
    })
    return restMs
  }

  /** A kill may have cut its swap short, and the newer version may never be had. */
  async #takeUpKept(latest: Version): Promise<void> {
    const { copy, signal, emit } = this.#init
    const version = this.#kept
    this.#isFirstRound = false
    // With another name it came from another source.
    if (version?.name !== latest.name || isSameVersion(version, latest)) return
    const synced = await copy.syncFromDisk(version, signal)
    if (synced === undefined) return
    this.inPlace = { version, files: synced.files, bytes: synced.bytes }
    this.#versionsMirrored++
    emit({ type: 'mirrored', root: `${version.root}` })
  }

  async #tryLatest(version: Version, signal: AbortSignal): Promise<void> {
    const { copy, allowEmpty, emit } = this.#init
    const root = `${version.root}`
    let problem: string | undefined
    try {
      if (await this.#putInPlace(version, signal, allowEmpty || !(await copy.hasFiles()))) return
    } catch (error) {
      if (!(error instanceof BadContentError)) throw error
      problem = error.message
    }
    if (this.inPlace !== undefined) await copy.prune(signal)
    this.#refused = { version, problem }
    if (problem === undefined) emit({ type: 'empty-refused', root })
    else emit({ type: 'update-failed', root, reason: problem })
  }

  async #putInPlace(version: Version, signal: AbortSignal, mayBeEmpty: boolean): Promise<boolean> {
    const { copy, search, state, emit } = this.#init
    const root = `${version.root}`
    const isNews = !isSameVersion(version, this.inPlace?.version)
    if (!isSameVersion(version, this.#kept)) emit({ type: 'fetching', root })
    search.lookFor(version.root)
    this.#fetching = version
    try {
      const synced = await copy.sync(version, {
        signal,
        approve: ({ files }) => mayBeEmpty || files > 0,
        beforeSwap: async () => {
          await state.saveInPlace(version)
          this.#kept = version
        },
      })
      if (synced === undefined) return false
      this.inPlace = { version, files: synced.files, bytes: synced.bytes }
      // Not `signal`: a newer version must not keep this one from being reported.
      await copy.prune(this.#init.signal)
    } finally {
      this.#fetching = undefined
    }
    if (isNews) this.#versionsMirrored++
    emit({ type: isNews ? 'mirrored' : 'restored', root })
    return true
  }

  #watchForStall(): () => void {
    let wasStalled = false
    return () => {
      const isStalled = this.#meter.sample().stalledMs > STALL_WARNING_MS
      if (isStalled && !wasStalled && this.#fetching) {
        this.#init.emit({
          type: 'stalled',
          root: `${this.#fetching.root}`,
          missing: this.#meter.missing(),
        })
      }
      wasStalled = isStalled
    }
  }
}

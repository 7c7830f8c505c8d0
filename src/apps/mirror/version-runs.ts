import { createHash } from 'node:crypto'
import { type Datastore, Key } from 'interface-datastore'
import type { Version } from '../../files/sync/source.js'
import { describeError } from '../../runtime/errors.js'
import { Backoff } from '../../runtime/loop.js'
import { isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { duration } from '../../runtime/words.js'
import { BusyWait, describeBusyForGood } from './busy-wait.js'
import type { BusyWaitStatus, MirrorEvent, OnVersion, RunStatus } from './types.js'

const HANDLED_KEY = new Key('/mirror/handled')
/** `content` is the root, with the path that leads to what is mirrored. `setup` is a hash, since a command may hold a password. */
const HANDLED = new VersionedJson({
  version: 1,
  parse: shaped({ content: isText, folder: isText, setup: isText }),
})

interface VersionRunsInit {
  folder: string
  store: Datastore
  onVersion: OnVersion | undefined
  /** What a run depends on besides the version. One with another setup does not count. */
  setup: string
  staleAfterMs: number
  signal: AbortSignal
  emit(event: MirrorEvent): void
  /** Never rejects. */
  isOriginUp(signal: AbortSignal): Promise<boolean>
  /** Given for a CID, whose busy files no later version can bring. */
  giveUp?(error: Error): void
}

const contentOf = ({ root, path }: Version): string => [root, ...path].join('/')

/** Calls `onVersion` for the version that is whole in the folder, until one call has gone well. */
export class VersionRuns {
  readonly #init: VersionRunsInit
  readonly #retries = new Backoff(2_000, 60_000)
  readonly #busy: BusyWait
  /** The files of the last `run-waiting`. */
  #awaited: string | undefined
  #handled: string | undefined
  /** Undefined while the folder may hold a mix of versions. */
  #whole: Version | undefined
  #isStarted = false
  #run: { done: Promise<void>; ending: AbortController } | undefined
  /** Starts the next try, or ends the one that runs. */
  #timer: NodeJS.Timeout | undefined
  #problem: string | undefined
  #failedRuns = 0
  #isFirstVersion = true

  private constructor(init: VersionRunsInit, handled: string | undefined, busy: BusyWait) {
    this.#busy = busy
    this.#init = init
    this.#handled = handled
    init.signal.addEventListener('abort', () => this.#clearTimer())
  }

  static async open(init: VersionRunsInit): Promise<VersionRuns> {
    const saved = await HANDLED.get(init.store, HANDLED_KEY)
    const own = createHash('sha256').update(init.setup).digest('hex')
    // A mirror with no command leaves the last run standing.
    const setup = init.onVersion ? own : (saved?.setup ?? own)
    const counts = saved?.folder === init.folder && saved.setup === setup
    const busy = await BusyWait.open(init.store, init.staleAfterMs)
    return new VersionRuns({ ...init, setup }, counts ? saved.content : undefined, busy)
  }

  /** From now on, each version is run as it is placed, and tried again if that fails. */
  start(): void {
    this.#isStarted = true
  }

  /** Resolves once nothing runs. With `isNewerWaiting`, the run has only so long. */
  async idle(isNewerWaiting = false): Promise<void> {
    while (this.#run) {
      if (isNewerWaiting) this.limit()
      await this.#run.done
    }
  }

  /** A newer version waits for the run. */
  limit(): void {
    const [run, limitMs] = [this.#run, this.#init.staleAfterMs]
    if (run === undefined || !this.#isStarted || this.#init.signal.aborted) return
    const reason = new Error(`it kept a newer version waiting for ${duration(limitMs)}`)
    this.#timer ??= setTimeout(() => run.ending.abort(reason), limitMs)
  }

  /**
   * Awaited before the folder is changed. Nothing runs from then until `placed`.
   *
   * @param isIdle The folder will stay as it is, so the last run stands for that version too.
   */
  async beforeSwap(version: Version, isIdle: boolean, signal: AbortSignal): Promise<void> {
    const isOther = this.#whole === undefined || contentOf(this.#whole) !== contentOf(version)
    while (this.#run) await this.idle(isOther)
    signal.throwIfAborted()
    this.#clearTimer()
    this.#whole = undefined
    if (isOther) this.#problem = undefined
    if (isOther) this.#retries.reset()
    if (this.#handled === contentOf(version)) return
    if (isIdle && this.#handled !== undefined) return this.#noteHandled(version)
    // A run for the new one may fail half way, so a return to the old one must be run again.
    await this.#init.store.delete(HANDLED_KEY)
    this.#handled = undefined
  }

  /** Awaited after each swap, before `placed`. */
  noteBusy(version: Version, paths: readonly string[]): Promise<void> {
    const isDue = !!this.#init.onVersion && contentOf(version) !== this.#handled
    return this.#busy.note(contentOf(version), paths, isDue)
  }

  /** All of that version is in the folder, but for its busy files. */
  placed(version: Version): void {
    this.#whole = version
    const { giveUp } = this.#init
    const { doubted } = this.#busy
    if (giveUp && doubted.length > 0) {
      giveUp(new Error(describeBusyForGood(doubted)))
      return
    }
    const wait = this.waitsFor
    const awaited = wait && JSON.stringify(wait.paths)
    if (wait && awaited !== this.#awaited)
      this.#init.emit({ type: 'run-waiting', root: `${version.root}`, ...wait })
    this.#awaited = awaited
    if (!this.#isStarted || this.#run || this.#init.signal.aborted) return
    // A command that writes into the folder and then fails would otherwise be run without a pause.
    this.#beginAfter(this.#problem === undefined ? 0 : this.#retries.next())
  }

  get waitsFor(): BusyWaitStatus | undefined {
    return this.#due && this.#busy.status()
  }

  /** Call it after `placed`, for the newest version. Only the first after a start is news. */
  reportSkipped(): void {
    const { onVersion, emit } = this.#init
    if (this.#isFirstVersion && onVersion && this.#whole && !this.#due)
      emit({ type: 'run-skipped', root: `${this.#whole.root}` })
    this.#isFirstVersion = false
  }

  /** False if nothing was due, or it has to wait anew. It rejects as `onVersion` does. */
  async runIfDue(signal: AbortSignal): Promise<boolean> {
    const { folder, onVersion, isOriginUp, emit } = this.#init
    const version = this.#due
    if (version === undefined) return false
    const root = `${version.root}`
    if (this.#busy.doubted.length > 0) {
      const isUp = await isOriginUp(signal)
      signal.throwIfAborted()
      await this.#busy.noteOrigin(isUp)
      if (!isUp) return false
    }
    await this.#busy.end()
    signal.throwIfAborted()
    await onVersion?.({ root, path: folder }, { signal })
    await this.#noteHandled(version)
    this.#problem = undefined
    emit({ type: 'ran', root })
    return true
  }

  status(): RunStatus | undefined {
    if (this.#init.onVersion === undefined) return undefined
    let state: RunStatus['state'] = this.#whole && !this.#due ? 'done' : 'waiting'
    if (this.#problem !== undefined) state = 'failed'
    else if (this.#run && this.#due) state = 'running'
    return { state, problem: this.#problem, waitsFor: this.waitsFor, failedRuns: this.#failedRuns }
  }

  get #due(): Version | undefined {
    const version = this.#init.onVersion && this.#whole
    return version && contentOf(version) !== this.#handled ? version : undefined
  }

  async #noteHandled(version: Version): Promise<void> {
    const { folder, store, setup } = this.#init
    await HANDLED.put(store, HANDLED_KEY, { content: contentOf(version), folder, setup })
    this.#handled = contentOf(version)
  }

  /** And no sooner than the wait for busy files ends. */
  #beginAfter(pauseMs: number): void {
    const delayMs = Math.max(pauseMs, this.waitsFor?.leftMs ?? 0)
    if (delayMs === 0) this.#begin()
    else this.#timer ??= setTimeout(() => this.#begin(), delayMs)
  }

  #begin(): void {
    const { signal, emit } = this.#init
    const version = this.#due
    this.#clearTimer()
    if (version === undefined || signal.aborted) return
    const ending = new AbortController()
    const stop = (): void => ending.abort(signal.reason)
    signal.addEventListener('abort', stop)
    const end = (): void => {
      signal.removeEventListener('abort', stop)
      this.#clearTimer()
      this.#run = undefined
    }
    const onEnd = (hasRun: boolean): void => {
      end()
      if (!hasRun && !signal.aborted) this.#beginAfter(this.#retries.next())
    }
    const done = this.runIfDue(ending.signal).then(onEnd, (error) => {
      end()
      if (signal.aborted) return
      const retryInMs = this.#retries.next()
      this.#failedRuns++
      this.#problem = describeError(error)
      this.#beginAfter(retryInMs)
      emit({ type: 'run-failed', root: `${version.root}`, error, retryInMs })
    })
    this.#run = { done, ending }
  }

  #clearTimer(): void {
    clearTimeout(this.#timer)
    this.#timer = undefined
  }
}

import { duration } from '../../runtime/words.js'
import type { FolderCopy } from './folder-copy.js'
import {
  describeHeldBack,
  describeMissing,
  type FetchProgress,
  type Missing,
  ProgressMeter,
} from './progress.js'
import type { ReadingNode } from './reading-node.js'
import type { Version } from './source.js'

const PROGRESS_MS = 200

/** No holder sent a wanted block within the timeout. */
export class MissingBlocksError extends Error {
  override name = 'MissingBlocksError'
  readonly missing: Missing

  constructor(message: string, missing: Missing) {
    super(message)
    this.missing = missing
  }
}

/** Five times a second. */
export type ProgressEvent = { type: 'progress' } & FetchProgress

interface TimeLimitInit {
  copy: FolderCopy
  reading: Pick<ReadingNode, 'problem'>
  sourceId: string
  timeoutMs: number
  emit(event: ProgressEvent): void
}

/** Reports the progress of a copy that must end, and decides when it is given up. */
export class TimeLimit {
  readonly #init: TimeLimitInit
  readonly #giveUp = new AbortController()
  #held: { sinceMs: number; version: Version; count: number } | undefined

  constructor(init: TimeLimitInit) {
    this.#init = init
  }

  /** Aborts with a `MissingBlocksError`. */
  get signal(): AbortSignal {
    return this.#giveUp.signal
  }

  async watch<Result>(work: () => Promise<Result>): Promise<Result> {
    const { copy, reading, sourceId, timeoutMs, emit } = this.#init
    const meter = new ProgressMeter(copy, copy.fetcher)
    const timer = setInterval(() => {
      const progress = meter.sample()
      emit({ type: 'progress', ...progress })
      if (progress.stalledMs < timeoutMs || this.signal.aborted) return
      const missing = meter.missing()
      const what = describeMissing(missing, sourceId)
      const problem = `No provider sent a block for ${duration(timeoutMs)}. Missing: ${what}. ${reading.problem ?? ''}`
      this.#giveUp.abort(new MissingBlocksError(problem.trim(), missing))
    }, PROGRESS_MS)
    return work().finally(() => clearInterval(timer))
  }

  /**
   * Each version of a busy file brings a few blocks, so it never counts as a stall.
   *
   * @throws {MissingBlocksError} Once as much has been held back for the whole timeout.
   */
  noteHeldBack(version: Version, missing: Missing): void {
    const { sourceId, timeoutMs } = this.#init
    const held = this.#held
    const sinceMs = held && missing.count >= held.count ? held.sinceMs : performance.now()
    if (version !== held?.version && performance.now() - sinceMs >= timeoutMs)
      throw new MissingBlocksError(describeHeldBack(missing, sourceId), missing)
    this.#held = { sinceMs, version, count: missing.count }
  }
}

import type { Lifetime } from '../../runtime/lifetime.js'
import { duration } from '../../runtime/words.js'
import type { FolderCopy } from './folder-copy.js'
import { areAllBusy } from './holding-back.js'
import {
  describeHeldBack,
  describeMissing,
  type FetchProgress,
  type Missing,
  ProgressMeter,
} from './progress.js'
import type { ReadingNode, TimedSource } from './reading-node.js'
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
  source: TimedSource
  life: Pick<Lifetime<ProgressEvent>, 'signal' | 'emit'>
}

/** Reports the progress of a copy that must end, and decides when it is given up. */
export class TimeLimit {
  /** Aborts with a `MissingBlocksError`, or when `life` ends. */
  readonly signal: AbortSignal
  readonly #init: TimeLimitInit
  readonly #giveUp = new AbortController()
  #held: { sinceMs: number; version: Version; count: number } | undefined

  constructor(init: TimeLimitInit) {
    this.#init = init
    this.signal = AbortSignal.any([init.life.signal, this.#giveUp.signal])
  }

  async watch<Result>(work: () => Promise<Result>): Promise<Result> {
    const { copy, reading, source, life } = this.#init
    const meter = new ProgressMeter(copy, copy.fetcher)
    const timer = setInterval(() => {
      const progress = meter.sample()
      life.emit({ type: 'progress', ...progress })
      if (progress.stalledMs < source.timeoutMs || this.signal.aborted) return
      const missing = meter.missing()
      const time = duration(source.timeoutMs)
      const named = new Map(missing.entries.map(({ path, cid }) => [path, cid]))
      const isBusy = missing.count === missing.entries.length && areAllBusy(named)
      const problem = isBusy
        ? `Still being written at the origin after ${time}, or unreadable there: ${describeMissing(missing, source.id, false)}.`
        : `No provider sent a block for ${time}. Missing: ${describeMissing(missing, source.id)}. ${reading.problem ?? ''}`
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
    const { source } = this.#init
    const held = this.#held
    const sinceMs = held && missing.count >= held.count ? held.sinceMs : performance.now()
    if (version !== held?.version && performance.now() - sinceMs >= source.timeoutMs)
      throw new MissingBlocksError(describeHeldBack(missing, source.id), missing)
    this.#held = { sinceMs, version, count: missing.count }
  }
}

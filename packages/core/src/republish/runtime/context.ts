import { RepublishScheduler } from '../../schedule/scheduler.js'
import type { RepublishTiming } from '../../schedule/timing.js'
import type { FaultSource, RepublisherEvent } from '../reports.js'
import type { RepublisherSettings } from './options.js'
import { Timers } from './timers.js'

/** The most hashes handled between two turns of the event loop. */
export const SLICE = 512

const FIRST_BACKOFF_MS = 1_000
const LONGEST_BACKOFF_MS = 5 * 60_000
const FAULT_REPORT_GAP_MS = 1_000

/** What the parts of one Republisher share. */
export class Context {
  readonly settings: RepublisherSettings
  readonly timing: RepublishTiming
  readonly scheduler: RepublishScheduler
  readonly timers: Timers
  /** How late a hash may go out before its records can lapse. */
  readonly slackMs: number
  readonly #faultReportedAtMs = new Map<FaultSource, number>()

  constructor(settings: RepublisherSettings) {
    const { timing, random, clock } = settings
    this.settings = settings
    this.timing = timing
    this.scheduler = new RepublishScheduler({ timing, random, now: () => this.timers.now() })
    this.timers = new Timers(clock, this.scheduler.signal)
    this.slackMs = timing.recordLifetimeMs - timing.longestGapMs
  }

  get isStopped(): boolean {
    return this.scheduler.signal.aborted
  }

  /** Doubles with each failure, up to a cap that leaves several tries before a record lapses. */
  backoffMs(failures: number): number {
    const capMs = Math.min(LONGEST_BACKOFF_MS, this.slackMs / 4, this.timing.intervalMs)
    return Math.min(capMs, FIRST_BACKOFF_MS * 2 ** (failures - 1))
  }

  /** The listener runs once the current step is over, so it may call back in. */
  report(event: RepublisherEvent): void {
    const { onEvent } = this.settings
    if (onEvent) queueMicrotask(() => onEvent(event))
  }

  /** A broken port fails for every hash, so each source is reported at most once a second. */
  reportFault(source: FaultSource, error: unknown): void {
    // Work that the stop cut short has not failed.
    if (this.isStopped && error === this.scheduler.signal.reason) return
    const nowMs = this.timers.now()
    if (nowMs - (this.#faultReportedAtMs.get(source) ?? -Infinity) < FAULT_REPORT_GAP_MS) return
    this.#faultReportedAtMs.set(source, nowMs)
    this.report({ type: 'fault', source, error })
  }
}

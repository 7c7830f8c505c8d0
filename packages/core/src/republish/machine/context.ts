import type { RepublishTiming } from '../../schedule/timing.js'
import type { RepublisherSettings } from '../options.js'
import type { Network } from '../ports.js'
import type { RepublisherEvent } from '../reports.js'
import type { Action } from './protocol.js'

/** The most hashes handled between two turns of the event loop. */
export const SLICE = 512

const FIRST_BACKOFF_MS = 1_000
const LONGEST_BACKOFF_MS = 5 * 60_000

/** No port is in here but `knownReceivers`, which like a hash's position is a plain function. */
export type MachineSettings = Required<Pick<Network, 'knownReceivers'>> & {
  canAudit: boolean
} & Omit<RepublisherSettings, 'holdings' | 'network' | 'progress' | 'clock' | 'onEvent'>

/** What the caller has been told so far. It outlasts a change of scope, as a machine does not. */
export interface Tally {
  recordsAccepted: number
  recordsFailed: number
  repairs: number
  isOffline: boolean
}

/** What every table of the machine can see: the settings, the time of this step, and the way out. */
export class Context {
  /** It never runs backward. */
  nowMs: number
  readonly actions: Action[] = []
  readonly settings: MachineSettings
  readonly timing: RepublishTiming
  readonly tally: Tally
  /** How late a hash may go out before its records can lapse. */
  readonly slackMs: number

  constructor(settings: MachineSettings, tally: Tally, nowMs: number) {
    this.nowMs = nowMs
    this.settings = settings
    this.timing = settings.timing
    this.tally = tally
    this.slackMs = this.timing.recordLifetimeMs - this.timing.longestGapMs
  }

  /** Doubles with each failure, up to a cap that leaves several tries before a record lapses. */
  retryAtMs(failures: number, fromMs = this.nowMs): number {
    const capMs = Math.min(LONGEST_BACKOFF_MS, this.slackMs / 4, this.timing.intervalMs)
    return fromMs + Math.min(capMs, FIRST_BACKOFF_MS * 2 ** (failures - 1))
  }

  report(event: RepublisherEvent): void {
    this.actions.push({ type: 'report', event })
  }
}

import type { Verdict } from '../runtime/verdict.js'
import type { Metric } from './metrics.js'
import type { CidReport, Report, Totals } from './report.js'
import type { Target } from './target.js'
import type { ViewBody } from './view.js'

/** One kind of running command. The page, the terminal and every route are made from this. */
export interface StatusSource<Status extends object> {
  command: string
  /** Plain data: it becomes the fields of `/status.json`. */
  status(): Status
  verdict(status: Status): Verdict
  view(report: Report<Status>): ViewBody
  metrics(report: Report<Status>): Metric[]
  /** Running totals, which are sampled each second for `report.history`. */
  totals?(): Totals
  /** Without it, the page has no box to look a CID up. */
  inspect?(target: Target): CidReport
}

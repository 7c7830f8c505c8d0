import type { CID } from 'multiformats/cid'
import { nameOf, parseTarget } from '../net/names/target.js'
import type { Verdict } from '../runtime/verdict.js'
import type { Metric } from './metrics.js'
import type { CidReport, CommonStatus, Report, Totals } from './report.js'
import type { ViewBody } from './view.js'

/** One kind of running command. The page, the terminal and every route are made from this. */
export interface StatusSource<Status extends CommonStatus> {
  command: string
  /** Plain data: it becomes the fields of `/status.json`. */
  status(): Status
  verdict(status: Status): Verdict
  view(report: Report<Status>): ViewBody
  metrics(report: Report<Status>): Metric[]
  /** Running totals, which are sampled each second for `report.history`. */
  totals(): Totals
  /** Without it, the page has no box to look a CID up. */
  inspect?(target: Target): CidReport
}

/** What a user wants looked up. With neither `cid` nor `name`, `path` starts at the folder. */
export interface Target {
  cid?: CID
  /** An IPNS name, without `/ipns/`. */
  name?: string
  /** With `/` between names, and empty for the thing itself. */
  path: string
}

/**
 * Takes all that `get` takes, or a path in the folder.
 *
 * @throws {InvalidOptionsError}
 */
export function parseLookUp(typed: string): Target {
  try {
    const target = parseTarget(typed)
    const path = target.path.join('/')
    return target.kind === 'cid' ? { cid: target.cid, path } : { name: nameOf(target.name), path }
  } catch (error) {
    const text = typed.trim()
    // A bare word is far more often a mistyped CID than a file.
    if (!/[./]/.test(text) || /^(\w+:\/\/|\/ip[fn]s\/)/.test(text)) throw error
    const names = text.split('/').filter((name) => name !== '' && name !== '.')
    return { path: names.join('/') }
  }
}

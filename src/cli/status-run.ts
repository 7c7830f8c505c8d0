import type { CID } from 'multiformats/cid'
import { parseCid } from '../common/parse-cid.js'
import { fetchCidReport, fetchReports } from '../status/client.js'
import type { Report } from '../status/report.js'
import { toCidLines, toLines } from '../status/terminal.js'
import { stopOrClosedOutput } from './closed-output.js'
import { printLine, UsageError } from './output.js'

interface StatusOptions {
  state?: string
  cid?: string
  json?: boolean
}

export async function runStatus({ state, cid: text, json = false }: StatusOptions): Promise<void> {
  if (state === '') throw new UsageError('--state needs a folder')
  const cid = text === undefined ? undefined : parseCid(text)
  if (text !== undefined && !cid) throw new UsageError(`"${text}" is not a CID`)
  const reports = await fetchReports(state)
  if (reports.length === 0) {
    throw new Error(
      state === undefined
        ? 'found no running share or follow; name one that another user started with --state <dir>'
        : `found no share or follow running with the state folder ${state}`,
    )
  }
  const sections = await Promise.all(reports.map((report) => describe(report, cid, json)))
  // The verdict is the first line, so `status | head -1` is ordinary use.
  stopOrClosedOutput('finite')
  for (const [index, lines] of sections.entries()) {
    if (!json && index > 0) printLine('')
    for (const line of lines) printLine(line)
  }
}

async function describe(report: Report, cid: CID | undefined, json: boolean): Promise<string[]> {
  if (cid === undefined) return json ? [JSON.stringify(report)] : toLines(report)
  const answer = await fetchCidReport(report, cid)
  return json
    ? [JSON.stringify({ ...answer, stateDir: report.stateDir })]
    : toCidLines(report, answer)
}

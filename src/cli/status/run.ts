import type { CID } from 'multiformats/cid'
import {
  describeError,
  printError,
  printJson,
  printLine,
  printWarning,
  UsageError,
} from '../output.js'
import { type Instance, isRunning, listInstances, readInstance, statusUrl } from './instances.js'
import { parseCid } from './parse-cid.js'
import type { CidReport, Report } from './report.js'
import { toLines } from './terminal.js'

const ANSWER_TIMEOUT_MS = 10_000

export interface StatusOptions {
  state?: string
  cid?: string
  json?: boolean
}

export async function runStatus({ state, cid: text, json }: StatusOptions): Promise<void> {
  const cid = text === undefined ? undefined : parseCid(text)
  if (text !== undefined && !cid) throw new UsageError(`"${text}" is not a CID`)
  const reports = await findReports(state)
  // The verdict is the first line, so `status | head -1` is ordinary use.
  process.stdout.on('error', ({ code, message }) => {
    if (code === 'EPIPE' || process.exitCode) return
    printError(`Cannot write the output: ${message}`)
    process.exitCode = 1
  })
  for (const [index, report] of reports.entries()) {
    if (!json && index > 0) printLine('')
    if (cid !== undefined) await printCid(report, cid, json)
    else if (json) printJson(report)
    else for (const line of toLines(report)) printLine(line)
  }
}

async function findReports(stateDir: string | undefined): Promise<Report[]> {
  const instances = stateDir === undefined ? await listInstances() : [await readInstance(stateDir)]
  const running = instances.filter((each) => each !== undefined).filter(isRunning)
  const reports = (await Promise.all(running.map(reportOf))).filter((each) => each !== undefined)
  if (reports.length > 0) return reports.sort((a, b) => b.uptimeMs - a.uptimeMs)
  throw new Error(
    stateDir === undefined
      ? 'found no running share or follow; name one that another user started with --state <dir>'
      : `found no share or follow running with the state folder ${stateDir}`,
  )
}

async function reportOf({ pid, port, stateDir }: Instance): Promise<Report | undefined> {
  try {
    const report = await get<Report>(`${statusUrl(port)}status.json`)
    // After a kill, the port may have passed to another instance.
    return report.process.pid === pid ? report : undefined
  } catch (error) {
    // With nothing on the port, the instance is gone and its process id has passed to another.
    const isGone = (error as { cause?: NodeJS.ErrnoException }).cause?.code === 'ECONNREFUSED'
    if (isGone) return undefined
    printWarning(`process ${pid} (${stateDir}) does not answer: ${describeError(error)}`)
    return undefined
  }
}

async function printCid(report: Report, cid: CID, json: boolean | undefined): Promise<void> {
  const answer = await get<CidReport>(`${report.url}cid/${cid}`)
  if (json) return printJson({ ...answer, stateDir: report.stateDir })
  printLine(answer.summary)
  printLine(
    `  ${report.command} ${report.command === 'share' ? report.folder.path : report.following}`,
  )
  if (answer.file !== undefined) printLine(`  in ${answer.file}`)
}

async function get<Body>(url: string): Promise<Body> {
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS)
  const response = await fetch(url, { signal, redirect: 'error' })
  const body = await response.json()
  if (!response.ok) throw new Error(body.error)
  return body
}

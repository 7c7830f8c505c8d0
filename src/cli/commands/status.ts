import type { Command } from 'commander'
import { toCidLines, toLines } from '../../status/terminal.js'
import type { CidReport, Report, View } from '../../status/types.js'
import { printLine, printWarning, UsageError } from '../output.js'
import { stopOrClosedOutput } from '../stop-signal.js'

interface StatusFlags {
  state?: string
  cid?: string
  json?: true
}

export function addStatus(program: Command): void {
  program
    .command('status')
    .description('Show how the commands that you have running are doing')
    .option('--state <dir>', 'show only the one with this state folder (default: all of yours)')
    .option('--cid <cid>', 'show the state of one CID, IPFS path or gateway URL')
    .option('--json', 'print one JSON object a line')
    .action(status)
}

async function status({ state, cid, json }: StatusFlags): Promise<void> {
  const { fetchReports, getJson } = await import('../../status/instances.js')
  if (state === '') throw new UsageError('--state needs a folder')
  // What cannot be looked up is wrong usage, even with nothing running.
  if (cid !== undefined) {
    const { parseLookUp } = await import('../../status/routes.js')
    parseLookUp(cid)
  }
  const reports = await fetchReports(state, printWarning)
  if (reports.length === 0) {
    throw new Error(
      state === undefined
        ? 'found nothing running; name one that another user started with --state <dir>'
        : `found nothing running with the state folder ${state}`,
    )
  }
  async function describe(report: Report): Promise<string[]> {
    const view = (): Promise<View> => getJson(`${report.url}view.json`)
    if (cid === undefined) {
      return json ? [JSON.stringify(report)] : toLines(report, await view())
    }
    const answer = await getJson<CidReport>(`${report.url}cid/${encodeURIComponent(cid)}`)
    return json
      ? [JSON.stringify({ ...answer, stateDir: report.stateDir })]
      : toCidLines(await view(), answer)
  }
  const sections = await Promise.all(reports.map(describe))
  // The verdict is the first line, so `status | head -1` is ordinary use.
  stopOrClosedOutput('finite')
  for (const [index, lines] of sections.entries()) {
    if (!json && index > 0) printLine('')
    for (const line of lines) printLine(line)
  }
}

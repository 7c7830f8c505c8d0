import type { Command } from 'commander'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { toCidLines, toLines } from '../../status/terminal.js'
import type { CidReport, Report, View } from '../../status/types.js'
import { printLine, printWarning } from '../output.js'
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
    .option('--cid <cid>', 'show the state of one CID, path or gateway URL')
    .option('--json', 'print one JSON object a line')
    .action(status)
}

async function status({ state, cid, json }: StatusFlags): Promise<void> {
  const { fetchReports, getJson } = await import('../../status/instances.js')
  if (state === '') throw new InvalidOptionsError('--state needs a folder')
  const reports = await fetchReports(state, printWarning)
  if (reports.length === 0) {
    // What cannot be looked up is wrong usage, even with nothing running.
    if (cid !== undefined) (await import('../../status/look-up.js')).lookUp(cid, {})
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
  const outcomes = await Promise.allSettled(reports.map(describe))
  const sections = outcomes.flatMap((each) => (each.status === 'fulfilled' ? [each.value] : []))
  for (const { reason } of outcomes.filter((each) => each.status === 'rejected')) {
    // A bare word is refused by all but the instances that have such a file.
    if (sections.length === 0 || !(reason instanceof InvalidOptionsError)) throw reason
  }
  // The verdict is the first line, so `status | head -1` is ordinary use.
  stopOrClosedOutput('finite')
  for (const [index, lines] of sections.entries()) {
    if (!json && index > 0) printLine('')
    for (const line of lines) printLine(line)
  }
}

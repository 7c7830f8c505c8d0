import type { Command } from 'commander'
import type { FetchProgress, GetEvent, GetOptions } from '../../apps/index.js'
import { counted, size } from '../../runtime/words.js'
import {
  addNetworkFlags,
  asCommand,
  durationOption,
  modesOption,
  type NetworkFlags,
  networkOptions,
} from '../flags.js'
import { keepHeapRoom } from '../heap-room.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { ProgressLine } from '../progress-line.js'
import { warnOf } from '../warnings.js'

const JSON_PROGRESS_MS = 1_000

interface GetFlags extends NetworkFlags, Pick<GetOptions, 'modes'> {
  timeout: number
  json?: true
}

export function addGet(program: Command): void {
  const command = program
    .command('get')
    .description('Download a file or folder from whoever holds it; run it again to resume')
    .argument('<target>', "a CID, a name or a share's address, with an optional /path")
    .argument('[dir]', 'the folder to write into (default: here, named after the target)')
  addNetworkFlags(command)
    .addOption(modesOption())
    .addOption(durationOption('--timeout', 'give up after this long without progress', '1m'))
    .option('--json', 'print one JSON object a line')
    .action((target: string, dir: string | undefined, flags: GetFlags) =>
      asCommand('finite', (signal) => get(target, dir, flags, signal)),
    )
}

async function get(
  target: string,
  dir: string | undefined,
  flags: GetFlags,
  signal: AbortSignal,
): Promise<void> {
  const { getContent } = await import('../../apps/get/get-content.js')
  const { describeHeldBack, describeProgress } = await import('../../files/sync/progress.js')
  keepHeapRoom()
  const line = new ProgressLine()
  let progress: FetchProgress | undefined
  let printedAtMs = performance.now()

  function onEvent(event: GetEvent): void {
    if (event.type === 'progress') {
      progress = event
      if (!flags.json || performance.now() - printedAtMs < JSON_PROGRESS_MS) return
      printedAtMs = performance.now()
    }
    line.clear()
    const { type, ...fields } = event
    if (event.type === 'held-back') printWarning(describeHeldBack(event.missing, event.root))
    if (type !== 'progress' && type !== 'fetching' && type !== 'held-back') warnOf(event)
    else if (flags.json) printJson({ event: type, ...fields })
    else if (event.type === 'fetching') printNote(`Fetching ${event.root}`)
  }

  if (!flags.json) line.start(() => progress && describeProgress(progress))
  const options = {
    ...networkOptions(flags),
    dir,
    modes: flags.modes,
    timeoutMs: flags.timeout,
    signal,
    onEvent,
  }
  const result = await getContent(target, options).finally(() => line.stop())
  if (result.files === 0) printWarning(`${result.root} is empty: it has no files`)
  if (flags.json) return printJson({ event: 'done', ...result })
  const { files, bytes, fetchedBytes } = result
  printNote(
    `Got ${counted(files, 'file')}, ${size(bytes)}; ${size(fetchedBytes)} came from the network`,
  )
  printLine(result.path)
}

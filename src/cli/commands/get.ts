import type { Command } from 'commander'
import type { GetOptions } from '../../apps/index.js'
import { counted, size } from '../../runtime/words.js'
import { addNetworkFlags, asCommand, durationOption, type Flags, modesOption } from '../flags.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'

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
    .action(asCommand('finite', get))
}

async function get(target: string, dir: string | undefined, flags: Flags<GetOptions>) {
  const { json, ...options } = flags
  const { getContent } = await import('../../apps/get/get-content.js')
  const { showFetching } = await import('../fetching.js')
  const result = await showFetching(json && ['progress', 'fetching', 'held-back'], (onEvent) =>
    getContent(target, { ...options, dir, onEvent }),
  )
  if (result.files === 0) printWarning(`${result.root} is empty: it has no files`)
  if (json) return printJson({ event: 'done', ...result })
  const { files, bytes, fetchedBytes } = result
  printNote(
    `Got ${counted(files, 'file')}, ${size(bytes)}; ${size(fetchedBytes)} came from the network`,
  )
  printLine(result.path)
}

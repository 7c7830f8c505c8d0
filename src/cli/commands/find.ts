import { type Command, Option } from 'commander'
import { parseDuration } from '../arguments.js'
import { addNetworkFlags, type NetworkFlags } from '../flags.js'

export interface FindFlags extends NetworkFlags {
  timeout: number
  json?: true
}

export function addFind(program: Command): void {
  const command = program
    .command('find')
    .description('Ask the DHT who provides a CID')
    .argument('<cid>', 'the content to look for')
  addNetworkFlags(command)
    .addOption(
      new Option('--timeout <duration>', 'give up after this long')
        .argParser(parseDuration)
        .default(30_000, '30s'),
    )
    .option('--json', 'print one JSON object a line')
    .action(async (cid: string, flags: FindFlags) => {
      const { runFind } = await import('../find/run.js')
      await runFind(cid, flags)
    })
}

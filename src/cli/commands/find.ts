import type { Command } from 'commander'
import type { FindEvent, FindOptions } from '../../apps/find/find-providers.js'
import { addNetworkFlags, asCommand, durationOption, type Flags } from '../flags.js'
import { printEvent, printLine, printNote, printWarning } from '../output.js'
import { warnOf } from '../warnings.js'

export function addFind(program: Command): void {
  const command = program
    .command('find')
    .description('Ask the DHT who provides a CID, or the newest root of a name')
    .argument('<cid|name>', 'what to look for: bare, as an /ipfs/ or /ipns/ path, or as a URL')
  addNetworkFlags(command)
    .addOption(durationOption('--timeout', 'give up after this long', '30s'))
    .option('--json', 'print one JSON object a line')
    .action(asCommand('finite', find))
}

async function find(text: string, { json, ...options }: Flags<FindOptions>): Promise<void> {
  const { parseTarget } = await import('../../net/names/target.js')
  const { findProviders } = await import('../../apps/find/find-providers.js')
  const target = parseTarget(text)
  if (target.path.length > 0) {
    printNote(`Looking for the root, which is where a reader of /${target.path.join('/')} starts`)
  }
  await findProviders(target, { ...options, onEvent: (event) => print(event, json) })
}

function print(event: FindEvent, json = false): void {
  if (event.type === 'provider' && event.addresses.length === 0)
    printWarning(`no address of ${event.id} was found; it may be offline`)
  if (event.type !== 'resolved' && event.type !== 'provider') warnOf(event)
  else if (json) printEvent(event)
  else if (event.type === 'resolved') printNote(`/ipns/${event.name} is /ipfs/${event.root}`)
  else printLine([event.id, ...event.addresses].join(' '))
}

import type { Command } from 'commander'
import type { FindEvent } from '../../apps/find/find-providers.js'
import {
  addNetworkFlags,
  asCommand,
  durationOption,
  type NetworkFlags,
  networkOptions,
} from '../flags.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { warnOf } from '../warnings.js'

interface FindFlags extends NetworkFlags {
  timeout: number
  json?: true
}

export function addFind(program: Command): void {
  const command = program
    .command('find')
    .description('Ask the DHT who provides a CID, or the newest root of a name')
    .argument('<cid|name>', 'what to look for: bare, as an /ipfs/ or /ipns/ path, or as a URL')
  addNetworkFlags(command)
    .addOption(durationOption('--timeout', 'give up after this long', '30s'))
    .option('--json', 'print one JSON object a line')
    .action(find)
}

async function find(text: string, flags: FindFlags): Promise<void> {
  const { parseTarget } = await import('../../net/names/target.js')
  const { findProviders } = await import('../../apps/find/find-providers.js')
  const target = parseTarget(text)
  if (target.path.length > 0) {
    printNote(`Looking for the root, which is where a reader of /${target.path.join('/')} starts`)
  }
  const onEvent = (event: FindEvent): void => print(event, flags)
  const options = { ...networkOptions(flags), timeoutMs: flags.timeout, onEvent }
  await asCommand('finite', (signal) => findProviders(target, { ...options, signal }))
}

function print(event: FindEvent, { json }: FindFlags): void {
  if (event.type === 'resolved') {
    const { name, root } = event
    if (json) printJson({ event: 'resolved', name, root })
    else printNote(`/ipns/${name} is /ipfs/${root}`)
  } else if (event.type === 'provider') {
    const { id, addresses } = event
    if (addresses.length === 0) printWarning(`no address of ${id} was found; it may be offline`)
    if (json) printJson({ event: 'provider', id, addresses })
    else printLine([id, ...addresses].join(' '))
  } else warnOf(event)
}

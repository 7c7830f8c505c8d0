import { type Command, InvalidArgumentError } from 'commander'
import type { HubEvent, HubOptions, HubStatus } from '../../apps/hub/index.js'
import { count, counted } from '../../runtime/words.js'
import { parseCount } from '../arguments.js'
import { addListenFlags, addRunFlags, asCommand, type Flags, secretOption } from '../flags.js'
import { printJson, printLine, printWarning } from '../output.js'
import { warnOf } from '../warnings.js'

type Limit = [name: string, value: number]
type HubFlags = Flags<Omit<HubOptions, 'limits'>> & { limits?: Limit[] }

export function addHub(program: Command): void {
  const command = program
    .command('hub')
    .description('Give a group a network of its own: a DHT server, a relay and AutoNAT')
  addListenFlags(command, 'loopback')
    .addOption(secretOption("another hub's secret or address, to serve the same group"))
    .option('--protocol <id>', 'the DHT to serve (default: /ipfs/lan/kad/1.0.0)')
    .option('--limit <name=number>', 'change a limit, such as names=10000 (repeatable)', addLimit)
  addRunFlags(command, 'identity and records').action(asCommand('endless', serve))
}

async function serve({ json, statusPort, limits = [], ...options }: HubFlags): Promise<void> {
  const { startHub } = await import('../../apps/hub/index.js')
  const { hubSource, SCOPE_WORDS } = await import('../../status/kinds/hub.js')
  const { runWithStatus } = await import('../../status/server.js')
  let statusUrl = ''

  function welcome({ addresses, scope, records, names, closedGroup }: HubStatus): string[] {
    const protocol = options.protocol === undefined ? '' : ` --protocol ${options.protocol}`
    return [
      `Hub, with ${counted(records, 'provider record')} and ${counted(names, 'name')}`,
      SCOPE_WORDS[scope].join(' '),
      closedGroup
        ? 'It is closed: its address ends in a secret, so give that only to members.'
        : 'It is open: whoever can connect can use it.',
      `Status page: ${statusUrl}`,
      '',
      'Give this to share, get, mirror, follow and find:',
      `  --peer ${addresses[0]}${protocol}`,
    ]
  }

  function print(event: HubEvent): void {
    if (event.type === 'ready') {
      if (json) printJson({ event: 'ready', addresses: event.addresses, status: statusUrl })
      else welcome(hub.status()).forEach(printLine)
    } else if (event.type === 'refused') {
      const { host, limit } = event
      const most = count(hub.status().limits[limit])
      printWarning(`refused a record from ${host}: ${limit} is ${most}. --limit raises it.`)
    } else warnOf(event)
  }

  const hub = await startHub({
    ...options,
    limits: Object.fromEntries(limits),
    start: false,
    onEvent: print,
  })
  await runWithStatus(hub, hubSource(hub), {
    port: statusPort,
    warn: printWarning,
    onListening(url) {
      statusUrl = url
    },
  })
}

function addLimit(text: string, earlier: Limit[] = []): Limit[] {
  const [, name, number] = text.match(/^(\w+)=(.*)$/) ?? []
  if (name === undefined) throw new InvalidArgumentError('Give a name and a number: names=10000.')
  const value = parseCount(number)
  if (earlier.some((limit) => limit[0] === name && limit[1] !== value)) {
    throw new InvalidArgumentError(`${name} was given twice, with different values. Give one.`)
  }
  return [...earlier, [name, value]]
}

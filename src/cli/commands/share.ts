import { type Command, Option } from 'commander'
import type { ShareOptions } from '../../apps/index.js'
import { parseDuration } from '../arguments.js'
import { stopOrClosedOutput } from '../closed-output.js'
import {
  addNetworkFlags,
  asCommand,
  collect,
  type NetworkFlags,
  networkOptions,
  statusPortOption,
} from '../flags.js'
import { keepHeapRoom } from '../heap-room.js'
import { SharePrinter } from '../holder/share.js'
import { printWarning } from '../output.js'
import { printPreview } from '../share/preview.js'

interface ShareFlags extends NetworkFlags {
  hidden?: true
  exclude?: string[]
  dryRun?: true
  listen?: string[]
  announce?: string[]
  timing: 'sweep' | 'jitter'
  provide: 'all' | 'entities' | 'roots'
  nameLifetime?: number
  interval?: number
  rescan: number
  settle: number
  state?: string
  statusPort?: number
  json?: true
}

const ABOUT_NETWORKS = `
Without --peer or --public, share starts a few DHT servers of its own on loopback,
and nothing leaves this machine.`

export function addShare(program: Command): void {
  const command = program
    .command('share')
    .description('Serve a folder or a file to IPFS peers and keep every block findable')
    .argument('<path>', 'the folder or file to share')
    .addHelpText('after', ABOUT_NETWORKS)
  addNetworkFlags(command)
    .option('--hidden', 'also share files and folders whose names start with a dot')
    .option('--exclude <glob>', 'leave out what matches (repeatable)', collect)
    .option('--dry-run', 'list what would be shared, and stop')
    .option(
      '--listen <multiaddr>',
      'listen here (repeatable; default: loopback, or all interfaces with --public)',
      collect,
    )
    .option('--announce <multiaddr>', 'tell peers this address instead (repeatable)', collect)
    .addOption(
      new Option(
        '--provide <which>',
        'announce every block, the roots of files and folders, or the root',
      )
        .choices(['all', 'entities', 'roots'])
        .default('all'),
    )
    .option(
      '--name-lifetime <duration>',
      "how long the name's record stays valid once share has stopped (default: 30d)",
      parseDuration,
    )
    .addOption(
      new Option('--timing <kind>', 'how republishing is spread over time')
        .choices(['sweep', 'jitter'])
        .default('sweep'),
    )
    .option(
      '--interval <duration>',
      'how often each block is announced (default: 22h, or 40m with jitter)',
      parseDuration,
    )
    .addOption(
      new Option('--settle <duration>', 'publish a change once the folder is quiet for this long')
        .argParser((text) => (/^0(m?s)?$/.test(text) ? 0 : parseDuration(text)))
        .default(2_000, '2s'),
    )
    .addOption(
      new Option('--rescan <duration>', 'how often to look for changes that the watcher missed')
        .argParser(parseDuration)
        .default(300_000, '5m'),
    )
    .option(
      '--state <dir>',
      "where identity and progress are kept (default: the user's state folder)",
    )
    .addOption(statusPortOption())
    .option('--json', 'print one JSON object a line')
    .action((directory: string, flags: ShareFlags) => {
      const signal = stopOrClosedOutput(flags.dryRun ? 'finite' : 'endless')
      return asCommand(signal, (flags.dryRun ? dryRun : share)(directory, flags, signal))
    })
}

async function share(directory: string, flags: ShareFlags, signal: AbortSignal): Promise<void> {
  const { shareFolder } = await import('../../apps/index.js')
  const { runWithStatus } = await import('../../status/server.js')
  const { shareSource } = await import('../../status/kinds/share.js')
  keepHeapRoom()
  const printer = new SharePrinter(flags, () => share.status())
  const share = await shareFolder(directory, {
    ...settingsOf(flags),
    start: false,
    signal,
    onEvent: (event) => printer.print(event),
    beforeJoining:
      flags.public && ((folder, { signal }) => printer.sayItBecomesPublic(folder, signal)),
  })
  await runWithStatus(share, shareSource(share), {
    port: flags.statusPort,
    warn: printWarning,
    onListening: (url) => printer.begin(url),
  }).finally(() => printer.end())
}

async function dryRun(directory: string, flags: ShareFlags, signal: AbortSignal): Promise<void> {
  const { previewShare } = await import('../../apps/share/preview.js')
  await printPreview(previewShare(directory, settingsOf(flags)), flags.json === true, signal)
}

function settingsOf(flags: ShareFlags): ShareOptions {
  const { hidden, exclude, listen, announce, timing } = flags
  return {
    ...networkOptions(flags),
    hidden,
    exclude,
    listen,
    announce,
    timing,
    provide: flags.provide,
    nameLifetimeMs: flags.nameLifetime,
    intervalMs: flags.interval,
    rescanIntervalMs: flags.rescan,
    settleMs: flags.settle,
    stateDir: flags.state,
  }
}

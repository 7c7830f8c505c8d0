import { type Command, Option } from 'commander'
import { parseDuration } from '../arguments.js'
import { addNetworkFlags, collect, type NetworkFlags } from '../flags.js'
import { statusPortOption } from '../port-option.js'

export interface ShareFlags extends NetworkFlags {
  hidden?: true
  exclude?: string[]
  dryRun?: true
  listen?: string[]
  announce?: string[]
  timing: 'sweep' | 'jitter'
  interval?: number
  rescan: number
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
    .description('Serve a folder to IPFS peers and keep every block findable')
    .argument('<dir>', 'the folder to share')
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
    .action(async (directory: string, flags: ShareFlags) => {
      const { runShare } = await import('../share/run.js')
      await runShare(directory, flags)
    })
}

import type { Command } from 'commander'
import { parseDuration } from '../arguments.js'
import {
  addHolderFlags,
  asCommand,
  choiceOption,
  collect,
  durationOption,
  modesOption,
} from '../flags.js'

const ABOUT_NETWORKS = `
Without --peer or --public, share starts a few DHT servers of its own on loopback,
and nothing leaves this machine.`

export function addShare(program: Command): void {
  const command = program
    .command('share')
    .description('Serve a folder or a file to IPFS peers and keep every block findable')
    .argument('<path>', 'the folder or file to share')
    .addHelpText('after', ABOUT_NETWORKS)
    .option('--hidden', 'also share files and folders whose names start with a dot')
    .option('--include <glob>', 'share the hidden names that match (repeatable)', collect)
    .option('--exclude <glob>', 'leave out what matches (repeatable)', collect)
    .addOption(modesOption())
    .option('--allow-empty', 'let a folder that is empty at the start replace the last version')
    .option('--dry-run', 'list what would be shared, and stop')
    .addOption(
      choiceOption(
        '--provide <which>',
        'announce every block, the roots of files and folders, or the root',
        ['all', 'entities', 'roots'],
      ),
    )
    .option(
      '--name-lifetime <duration>',
      "how long the name's record stays valid once share has stopped (default: 30d)",
      parseDuration,
    )
    .addOption(
      choiceOption('--timing <kind>', 'how republishing is spread over time', ['sweep', 'jitter']),
    )
    .option(
      '--interval <duration>',
      'how often each block is announced (default: 22h, or 40m with jitter)',
      parseDuration,
    )
    .addOption(
      durationOption(
        '--settle',
        'publish a change once the folder is quiet for this long',
        '2s',
        parseSettle,
      ),
    )
    .addOption(
      durationOption('--rescan', 'how often to look for changes that the watcher missed', '5m'),
    )
  addHolderFlags(command).action(
    asCommand('endless', async (path, flags) =>
      (await import('../holder/share.js')).runShare(path, flags),
    ),
  )
}

function parseSettle(text: string): number {
  return /^0(m?s)?$/.test(text) ? 0 : parseDuration(text)
}

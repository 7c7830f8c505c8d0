import type { Command } from 'commander'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import {
  addHolderFlags,
  asCommand,
  collect,
  durationOption,
  modesOption,
  staleAfterOption,
} from '../flags.js'
import type { MirrorFlags } from '../holder/mirror.js'

export function addMirror(program: Command): void {
  const subcommand = program
    .command('mirror')
    .description("Keep a folder equal to a share's newest version, and serve it too")
    .usage('[options] <target> <dir> [-- command...]')
    .argument('<target>', "a name, a share's address or a CID, with an optional /path")
    .argument('<dir>', 'a new or empty folder, or the one from an earlier run')
    .argument('[command...]', 'run this once each version is in place, with its root CID last')
    .option('--once', 'bring the folder up to date, run the command if it is due, and exit')
    .option(
      '--adopt',
      "take over a folder that has files, and set aside what differs; or another name's mirror",
    )
    .option('--dry-run', 'list what would change, and stop')
    .option(
      '--ignore <glob>',
      'leave what matches alone, and unserved (repeatable; remembered)',
      (glob, earlier?: string[] | false) => collect(glob, earlier || []),
    )
    .option('--no-ignore', 'forget the globs of an earlier --ignore')
    .option('--allow-empty', 'let a version with no files replace the files')
    .addOption(modesOption())
    .addOption(
      durationOption('--timeout', 'with --once, give up after this long without progress', '1m'),
    )
    .addOption(staleAfterOption('10m', ', and let a run wait as long for a busy file'))
  addHolderFlags(subcommand).action(asCommand('endless', mirror))

  async function mirror(target: string, dir: string, command: string[], flags: MirrorFlags) {
    requireDashesBefore(command)
    if (!flags.once && !flags.dryRun && subcommand.getOptionValueSource('timeout') !== 'default')
      throw new InvalidOptionsError(
        '--timeout goes with --once. Without it, a mirror never gives up.',
      )
    await (await import('../holder/mirror.js')).runMirror(target, dir, command, flags)
  }
}

/** The shell turns `--ignore *.sh` into several words, and the second must not be run. */
function requireDashesBefore(command: string[]): void {
  const dashes = process.argv.indexOf('--')
  const wordsAfter = dashes < 0 ? 0 : process.argv.length - dashes - 1
  if (command.length > wordsAfter)
    throw new InvalidOptionsError(
      `too many arguments: "${command[0]}". Put -- before a command, and quote a glob.`,
    )
  if (command[0] === '') throw new InvalidOptionsError('the command is empty')
}

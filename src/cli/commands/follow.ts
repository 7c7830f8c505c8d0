import { type Command, InvalidArgumentError, Option } from 'commander'
import { parseDuration } from '../arguments.js'
import { collect } from '../flags.js'
import { statusPortOption } from '../port-option.js'

export function addFollow(program: Command): void {
  program
    .command('follow')
    .description('Print, or act on, each new version of a shared folder, once')
    .usage('[options] <address> [-- command...]')
    .argument('<address>', 'the address that `share` printed, ending in /p2p/<peer id>')
    .argument('[command...]', 'run this for each version, with its root CID as the last argument')
    .option('--peer <multiaddr>', 'also listen through this gossipsub relay (repeatable)', collect)
    .option('--state <dir>', "where to remember versions (default: in the user's state folder)")
    .addOption(
      new Option(
        '--stale-after <duration>',
        'end a run that keeps a newer version waiting this long',
      )
        .argParser(parseStaleAfter)
        .default(60_000, '1m'),
    )
    .addOption(statusPortOption())
    .action(async (address, command, options) => {
      const { runFollow } = await import('../follow-run.js')
      await runFollow(address, command, options)
    })
}

function parseStaleAfter(text: string): number {
  const durationMs = parseDuration(text)
  // A timer any longer fires at once.
  if (durationMs > 24 * 86_400_000) throw new InvalidArgumentError('Give at most 24d.')
  return durationMs
}

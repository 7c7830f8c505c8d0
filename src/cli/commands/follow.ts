import type { Command } from 'commander'
import type { FollowEvent, FollowOptions } from '../../apps/index.js'
import { describeError } from '../../runtime/errors.js'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { duration } from '../../runtime/words.js'
import { addNetworkFlags, addRunFlags, asCommand, type Flags, staleAfterOption } from '../flags.js'
import { printJson, printNote, printWarning } from '../output.js'
import { runCommand } from '../run-command.js'
import { writeOutput } from '../stop-signal.js'
import { warnOf } from '../warnings.js'

export function addFollow(program: Command): void {
  const subcommand = program
    .command('follow')
    .description('Print, or act on, each new version of a shared folder, once')
    .usage('[options] <name|address> [-- command...]')
    .argument('<name|address>', 'as `share` printed it. A name needs --peer or --public')
    .argument('[command...]', 'run this for each version, with its root CID as the last argument')
  addRunFlags(addNetworkFlags(subcommand), 'handled versions')
    .addOption(staleAfterOption('1m'))
    .action(asCommand('endless', follow))
}

async function follow(share: string, command: string[], flags: Flags<FollowOptions>) {
  const { json, statusPort, ...options } = flags
  if (command[0] === '') throw new InvalidOptionsError('the command is empty')
  const { followFolder } = await import('../../apps/follow/follow-folder.js')
  const { followSource } = await import('../../status/kinds/follow.js')
  const { runWithStatus } = await import('../../status/server.js')
  const follower = await followFolder(share, {
    ...options,
    start: false,
    onEvent: print,
    async onVersion({ root, version }, run) {
      if (command.length > 0) await runCommand([...command, root], run.signal)
      const line = json ? JSON.stringify({ event: 'version', root, version }) : root
      // A version counts as handled only once its line is out.
      await writeOutput(`${line}\n`).catch((error) => {
        void follower.stop()
        throw error
      })
    },
  })
  await runWithStatus(follower, followSource(follower), {
    port: statusPort,
    warn: printWarning,
    onListening(url) {
      const { following, naming } = follower.status()
      printNote(`Following ${naming ? `/ipns/${naming.name}` : following}`)
      printNote(`Status page: ${url}`)
      if (json) printJson({ event: 'ready', following, status: url })
    },
  })
}

function print(event: FollowEvent): void {
  if (event.type === 'run-failed') {
    const next = event.isLatest
      ? 'within about a minute, the next repeat tries again'
      : 'going on with a newer version'
    printWarning(`${describeError(event.error)} for ${event.root}; ${next}`)
  } else if (event.type === 'skipped') {
    const cause =
      event.reason === 'full'
        ? 'too many newer versions wait'
        : 'a newer version waited past --stale-after'
    printWarning(`skipped ${event.root}: ${cause}`)
  } else if (event.type === 'silent') {
    printWarning(`the share has told nothing for ${duration(event.forMs)}; dialling anew`)
  } else if (event.type === 'name-problem') {
    printWarning(`${event.reason} Asking again.`)
  } else warnOf(event)
}

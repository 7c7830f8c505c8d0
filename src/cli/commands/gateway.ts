import { type Command, InvalidArgumentError, Option } from 'commander'
import { addHolderFlags, asCommand, collect, durationOption } from '../flags.js'

export function addGateway(program: Command): void {
  const command = program
    .command('gateway')
    .description("Serve a share's newest version over HTTP, from a cache that fills on demand")
    .argument('<target>', "a name, a share's address or a CID, with an optional /path")
    .option('--http <address>', 'host:port, or a port on loopback (default: a free one)')
    .option(
      '--allow-host <name>',
      "answer to this Host too, such as a proxy's (repeatable)",
      collect,
    )
    .addOption(
      new Option('--cache-size <size>', 'the most that the cache takes on disk')
        .argParser(parseSize)
        .default(parseSize('10GB'), '10GB'),
    )
    .addOption(durationOption('--timeout', 'answer 504 when no block comes for this long', '20s'))
  addHolderFlags(command).action(
    asCommand('endless', async (target, flags) =>
      (await import('../holder/gateway.js')).runGateway(target, flags),
    ),
  )
}

/** Bytes. `GB` counts in thousands, as the status does, and `GiB` in 1,024s. */
function parseSize(text: string): number {
  const [, amount, prefix, isBinary] = /^(\d+(?:\.\d+)?) ?([kmgt]?)(i?)b$/i.exec(text) ?? []
  if (amount === undefined)
    throw new InvalidArgumentError('Give a size with a unit, such as 500MB, 10GB or 2GiB.')
  const power = ['', 'k', 'm', 'g', 't'].indexOf(prefix.toLowerCase())
  return Math.floor(Number(amount) * (isBinary ? 1024 : 1000) ** power)
}

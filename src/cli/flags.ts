import { type Command, InvalidArgumentError, Option } from 'commander'
import { MODES } from '../content/unixfs/modes.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { parseDuration } from './arguments.js'
import { type Job, stopOrClosedOutput } from './stop-signal.js'

export const SECRET_VARIABLE = 'SOFTSTATE_SECRET'

/** The library's options whose flags are not simply their names. */
const FLAG_OF: Record<string, string> = {
  peers: 'peer',
  stateDir: 'state',
  timeoutMs: 'timeout',
  staleAfterMs: 'stale-after',
  intervalMs: 'interval',
  rescanIntervalMs: 'rescan',
  settleMs: 'settle',
  nameLifetimeMs: 'name-lifetime',
  limits: 'limit',
  newSecret: 'new-secret',
  allowHosts: 'allow-host',
  keys: 'key',
  retentionMs: 'retention',
  cacheBytes: 'cache-size',
}

/** A command's flags: the options of its call of the library, and those about its output. */
export type Flags<Options = object> = Options & {
  signal: AbortSignal
  json?: true
  statusPort?: number
}

/** For a flag that may be given many times. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value]
}

export function addNetworkFlags(command: Command): Command {
  return command
    .option('--peer <multiaddr>', "join this peer's DHT (repeatable)", collect)
    .option('--public', 'join the public IPFS DHT; --peer then replaces its bootstrap list')
    .option('--protocol <id>', 'the DHT of --peer (default: /ipfs/lan/kad/1.0.0)')
    .addOption(secretOption("a closed group's secret, for addresses that are given without it"))
}

export function secretOption(about: string): Option {
  return new Option('--secret <secret>', about).env(SECRET_VARIABLE)
}

/** @param kept What the command keeps in its state folder. */
export function addRunFlags(command: Command, kept: string): Command {
  const aboutPort = 'loopback port of the status page (default: a free one, kept across restarts)'
  return command
    .option('--state <dir>', `where ${kept} are kept (default: in the user's state folder)`)
    .option('--status-port <port>', aboutPort, parsePort)
    .option('--json', 'print one JSON object a line')
}

/** @param byDefault Where the command listens without the flag. */
export function addListenFlags(command: Command, byDefault: string): Command {
  const example = 'such as /ip4/0.0.0.0/tcp/4001'
  return command
    .option(
      '--listen <multiaddr>',
      `listen here, ${example} (repeatable; default: ${byDefault})`,
      collect,
    )
    .option('--announce <multiaddr>', 'tell peers this address instead (repeatable)', collect)
    .option('--open', 'make no secret, and admit whoever can connect')
    .option('--closed', 'make a secret on loopback too, as for a tunnel')
    .option('--new-secret', 'replace the secret, which shuts out all who have the old one')
}

export function addHolderFlags(command: Command): Command {
  addListenFlags(addNetworkFlags(command), 'loopback, or all interfaces with --public or a hub')
  return addRunFlags(command, 'identity and progress')
}

export function modesOption(): Option {
  const about = 'keep the executable bit and owner-only modes, only the first, or neither'
  return choiceOption('--modes <which>', about, MODES)
}

/** The first choice is the default. */
export function choiceOption(flag: string, about: string, choices: readonly string[]): Option {
  return new Option(flag, about).choices(choices).default(choices[0])
}

export function durationOption(
  flag: string,
  about: string,
  byDefault: string,
  parse = parseDuration,
): Option {
  return new Option(`${flag} <duration>`, about)
    .argParser(parse)
    .default(parse(byDefault), byDefault)
}

export function staleAfterOption(byDefault: string, more = ''): Option {
  const about = 'end a run that keeps a newer version waiting this long'
  return durationOption('--stale-after', about + more, byDefault, parseStaleAfter)
}

function parseStaleAfter(text: string): number {
  const durationMs = parseDuration(text)
  // A timer any longer fires at once.
  if (durationMs > 24 * 86_400_000) throw new InvalidArgumentError('Give at most 24d.')
  return durationMs
}

function parsePort(text: string): number {
  const port = Number(text)
  if (Number.isInteger(port) && port >= 1 && port <= 65_535) return port
  throw new InvalidArgumentError('Give a port from 1 to 65535.')
}

/**
 * A command's action. `call` gets its arguments, and then its `Flags`, under the names that the
 * library has for them. The library's complaints come to name flags, and a stop is no failure.
 */
export function asCommand(usualJob: Job, call: (...args: never[]) => Promise<void>) {
  return async function action(this: Command): Promise<void> {
    const flags = flagsOf(this)
    const job = flags.once || flags.dryRun ? 'finite' : usualJob
    const signal = stopOrClosedOutput(job)
    try {
      await call(...([...this.processedArgs, { ...flags, signal }] as never[]))
    } catch (cause) {
      if (signal.aborted && cause === signal.reason) return
      if (job === 'endless' && ((cause as Error)?.cause as Error)?.name === 'StoreInUseError') {
        const advice = 'Stop that one, or give this one a --state of its own.'
        throw new Error(`${(cause as Error).message}. ${advice}`, { cause })
      }
      if (!(cause instanceof InvalidOptionsError)) throw cause
      throw new InvalidOptionsError(cause.reword(flagFor), { cause })
    }
  }
}

export function flagsOf(command: Command): Record<string, unknown> {
  const flags: Record<string, unknown> = {}
  for (const flag of command.options) {
    const name = flag.attributeName()
    const option = Object.keys(FLAG_OF).find((each) => FLAG_OF[each] === flag.name()) ?? name
    const value = command.getOptionValue(name)
    // A variable that is set to nothing counts as not set.
    if (value !== undefined && !(flag.envVar && value === '')) flags[option] = value
  }
  return flags
}

function flagFor(option: string): string {
  return option === 'secret' ? `--secret (or ${SECRET_VARIABLE})` : `--${FLAG_OF[option] ?? option}`
}

import { type Command, InvalidArgumentError, Option } from 'commander'
import type { NetworkOptions } from '../net/node/network.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { UsageError } from './output.js'

/** The library's options whose flags are not simply their names. */
const FLAG_OF: Record<string, string> = {
  peers: 'peer',
  stateDir: 'state',
  intervalMs: 'interval',
  rescanIntervalMs: 'rescan',
  settleMs: 'settle',
  nameLifetimeMs: 'name-lifetime',
  limits: 'limit',
}

export interface NetworkFlags {
  peer?: string[]
  public?: true
  protocol?: string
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
}

export function networkOptions(flags: NetworkFlags): NetworkOptions {
  return { peers: flags.peer, public: flags.public, protocol: flags.protocol }
}

export function statusPortOption(): Option {
  return new Option(
    '--status-port <port>',
    'loopback port of the status page (default: a free one, kept across restarts)',
  ).argParser((text) => {
    const port = Number(text)
    if (!Number.isInteger(port) || port < 1 || port > 65_535) {
      throw new InvalidArgumentError('Give a port from 1 to 65535.')
    }
    return port
  })
}

/** Awaits a call of the library. Its complaints come to name flags, and a stop is no failure. */
export async function asCommand(stopped: AbortSignal, call: Promise<void>): Promise<void> {
  try {
    await call
  } catch (cause) {
    if (stopped.aborted && cause === stopped.reason) return
    if (!(cause instanceof InvalidOptionsError)) throw cause
    throw new UsageError(
      cause.reword((option) => `--${FLAG_OF[option] ?? option}`),
      { cause },
    )
  }
}

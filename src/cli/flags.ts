import { type Command, InvalidArgumentError } from 'commander'

export interface NetworkFlags {
  peer?: string[]
  public?: true
  protocol?: string
}

/** For a flag that may be given many times. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value]
}

function parseProtocol(text: string): string {
  if (/^(\/[\w.-]+)+$/.test(text)) return text
  throw new InvalidArgumentError('Give a protocol id, such as /ipfs/lan/kad/1.0.0.')
}

export function addNetworkFlags(command: Command): Command {
  return command
    .option('--peer <multiaddr>', "join this peer's DHT (repeatable)", collect)
    .option('--public', 'join the public IPFS DHT; --peer then replaces its bootstrap list')
    .option('--protocol <id>', 'the DHT of --peer (default: /ipfs/lan/kad/1.0.0)', parseProtocol)
}

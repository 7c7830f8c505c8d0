import { InvalidArgumentError, Option } from 'commander'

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

import { once } from 'node:events'
import { createServer, type RequestListener } from 'node:http'
import type { AddressInfo } from 'node:net'
import { describeSystemError } from '../../runtime/errors.js'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import type { Lifetime } from '../../runtime/lifetime.js'

const MOST_CONNECTIONS = 10_000
/** Longer than a proxy keeps an idle connection, so that the proxy is the one to close it. */
const KEEP_ALIVE_MS = 75_000
const LOOPBACK = /^(127(\.\d+){3}|localhost|\[::1\]|\[::ffff:127(\.\d+){3}\])$/
const HOST_AND_PORT = /^([\w.-]+|\[[\da-f:.]+\])(?::(\d+))?$/i

export interface HttpPlan {
  host: string
  port: number
  allowHosts: string[]
}

/** @throws {InvalidOptionsError} */
export function planHttp(http: string | number, allowHosts: readonly string[]): HttpPlan {
  const address = /^\d+$/.test(`${http}`) ? `127.0.0.1:${http}` : `${http}`
  const [, host, port] = HOST_AND_PORT.exec(address) ?? []
  if (!(Number(port) <= 65_535)) {
    throw new InvalidOptionsError(
      (name) => `${name('http')} must be a port or host:port, such as 8080 or 0.0.0.0:8080`,
    )
  }
  const names = allowHosts.map(hostNameIn)
  if (names.includes('')) {
    throw new InvalidOptionsError(
      (name) => `${name('allowHosts')} takes a host's name, such as files.example.com`,
    )
  }
  return { host: host.replace(/[[\]]/g, ''), port: Number(port), allowHosts: names }
}

/**
 * Listens until the run ends. On loopback only some hosts are admitted, since a web page could
 * otherwise read the content through a domain that it has pointed at this machine.
 */
export async function listen(
  { host, port, allowHosts }: HttpPlan,
  life: Pick<Lifetime, 'defer'>,
  respond: RequestListener,
): Promise<{ url: string; admits(host: string | undefined): boolean }> {
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, respond)
  server.maxConnections = MOST_CONNECTIONS
  await once(server.listen(port, host), 'listening').catch((cause) => {
    throw new Error(`Cannot serve HTTP on ${host}:${port}: ${describeSystemError(cause)}`, {
      cause,
    })
  })
  life.defer(() => server.close().closeAllConnections())
  // A connection that cannot be accepted, as for want of descriptors, is no reason to stop.
  server.on('error', () => {})
  const bound = server.address() as AddressInfo
  const own = bound.family === 'IPv6' ? `[${bound.address}]` : bound.address
  const admitsAll = !LOOPBACK.test(own) && allowHosts.length === 0
  let lastAdmitted = own
  return {
    url: `http://${own}:${bound.port}/`,
    admits(header = '') {
      if (admitsAll || header === lastAdmitted) return true
      const name = hostNameIn(header)
      if (!LOOPBACK.test(name) && !allowHosts.includes(name) && name !== own) return false
      lastAdmitted = header
      return true
    },
  }
}

function hostNameIn(text: string): string {
  return HOST_AND_PORT.exec(text)?.[1].toLowerCase() ?? ''
}

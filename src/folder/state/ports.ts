import { once } from 'node:events'
import { type AddressInfo, createServer, type Server } from 'node:net'
import { join } from 'node:path'
import { getNetConfig } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { describeSystemError } from '../../common/errors.js'
import { readRecordFile, writeRecordFile } from '../../common/record-file.js'
import { VersionedJson } from '../../common/versioned-json.js'

const isPort = (port: number): boolean => Number.isInteger(port) && port > 0 && port < 65_536

const PORTS = new VersionedJson<{ ports: Record<string, number> }>({
  version: 1,
  parse: ({ ports }) =>
    Object.values(ports as object).every(isPort)
      ? { ports: ports as Record<string, number> }
      : undefined,
})

/**
 * Replaces each port 0 with the port of the last run, or else a free one, so that the addresses
 * in provider records and in followers' commands outlast a restart.
 *
 * @throws If an address with a port of the user's choice cannot be listened on.
 */
export async function choosePorts(
  listen: readonly Multiaddr[],
  stateFolder: string,
  onPortLost: (port: number, reason: string) => void,
): Promise<Multiaddr[]> {
  const path = join(stateFolder, 'ports.json')
  // The ports are only a preference, so a file that cannot be read counts as none.
  const saved = await readRecordFile(path, PORTS).catch(() => undefined)
  const keptPorts = new Map(Object.entries(saved?.ports ?? {}))
  const ports = new Map(keptPorts)
  const chosen = [...listen]
  // Fixed ports go first and each is held to the end, so that no two addresses get the same one.
  const fixedFirst = listen
    .map((address, place) => ({ address, place, ...getNetConfig(address) }))
    .sort((a, b) => (b.port ?? 0) - (a.port ?? 0))
  const held: Server[] = []
  try {
    for (const { address, place, type, host, port: wanted = 0 } of fixedFirst) {
      const kept = wanted === 0 ? keptPorts.get(host) : undefined
      const server = await holdPort(host, kept ?? wanted)
        .catch((error) => {
          if (kept === undefined) throw error
          onPortLost(kept, describeSystemError(error))
          return holdPort(host, 0)
        })
        .catch((cause) => {
          throw new Error(`Cannot listen on ${address}: ${describeSystemError(cause)}`, { cause })
        })
      held.push(server)
      const { port } = server.address() as AddressInfo
      ports.set(host, port)
      chosen[place] = multiaddr(`/${type}/${host}/tcp/${port}`)
    }
  } finally {
    await Promise.all(held.map((server) => once(server.close(), 'close')))
  }
  await writeRecordFile(path, PORTS, { ports: Object.fromEntries(ports) })
  return chosen
}

async function holdPort(host: string, port: number): Promise<Server> {
  const server = createServer((socket) => socket.destroy()).listen({ host, port, ipv6Only: true })
  await once(server, 'listening')
  return server
}

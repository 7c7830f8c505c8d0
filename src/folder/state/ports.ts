import { once } from 'node:events'
import { readFile } from 'node:fs/promises'
import { type AddressInfo, createServer, type Server } from 'node:net'
import { join } from 'node:path'
import { getNetConfig } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import writeFileAtomic from 'write-file-atomic'
import { describeFault } from '../disk/faults.js'

const PORTS_FILE = 'ports.json'
const VERSION = 1

/**
 * Replaces each port 0 with the port of the last run, or else a free one, so that the addresses
 * in provider records and in followers' commands outlast a restart.
 *
 * @throws If an address with a port of the user's choice cannot be listened on.
 */
export async function choosePorts(
  listen: readonly Multiaddr[],
  stateFolder: string,
  warn: (line: string) => void,
): Promise<Multiaddr[]> {
  const path = join(stateFolder, PORTS_FILE)
  const keptPorts = await readPorts(path)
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
          warn(`cannot keep port ${kept} (${describeFault(error)}), so this node's address changes`)
          return holdPort(host, 0)
        })
        .catch((cause) => {
          throw new Error(`Cannot listen on ${address}: ${describeFault(cause)}`, { cause })
        })
      held.push(server)
      const { port } = server.address() as AddressInfo
      ports.set(host, port)
      chosen[place] = multiaddr(`/${type}/${host}/tcp/${port}`)
    }
  } finally {
    await Promise.all(held.map((server) => once(server.close(), 'close')))
  }
  await writeFileAtomic(
    path,
    JSON.stringify({ version: VERSION, ports: Object.fromEntries(ports) }),
  )
  return chosen
}

/** The ports are only a preference, so a file that cannot be read counts as none. */
async function readPorts(path: string): Promise<Map<string, number>> {
  try {
    const { version, ports } = JSON.parse(await readFile(path, 'utf8'))
    const entries = version === VERSION ? Object.entries<number>(ports) : []
    return new Map(
      entries.filter(([, port]) => Number.isInteger(port) && port > 0 && port < 65_536),
    )
  } catch {
    return new Map()
  }
}

async function holdPort(host: string, port: number): Promise<Server> {
  const server = createServer((socket) => socket.destroy()).listen({ host, port, ipv6Only: true })
  await once(server, 'listening')
  return server
}

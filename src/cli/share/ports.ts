import { once } from 'node:events'
import { readFile } from 'node:fs/promises'
import { type AddressInfo, createServer } from 'node:net'
import { join } from 'node:path'
import { getNetConfig } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import writeFileAtomic from 'write-file-atomic'
import { describeFault } from '../../folder/faults.js'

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
  const ports = await readPorts(path)
  const chosen: Multiaddr[] = []
  for (const address of listen) {
    const { type, host, port: wanted = 0 } = getNetConfig(address)
    const kept = wanted === 0 ? ports.get(host) : undefined
    const port = await tryPort(host, kept ?? wanted)
      .catch((error) => {
        if (kept === undefined) throw error
        warn(`cannot keep port ${kept} (${describeFault(error)}), so this node's address changes`)
        return tryPort(host, 0)
      })
      .catch((cause) => {
        throw new Error(`Cannot listen on ${address}: ${describeFault(cause)}`, { cause })
      })
    ports.set(host, port)
    chosen.push(multiaddr(`/${type}/${host}/tcp/${port}`))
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

async function tryPort(host: string, port: number): Promise<number> {
  const server = createServer((socket) => socket.destroy()).listen({ host, port, ipv6Only: true })
  await once(server, 'listening')
  const { port: bound } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return bound
}

import { once } from 'node:events'
import { type AddressInfo, createServer, type Server } from 'node:net'
import { join } from 'node:path'
import { getNetConfig } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { describeSystemError } from './errors.js'
import type { Lifetime } from './lifetime.js'
import { readRecordFile, writeRecordFile } from './record-file.js'
import { isPort, shaped, VersionedJson } from './versioned-json.js'

const arePorts = (ports: unknown): ports is Record<string, number> =>
  Object.values(ports as object).every(isPort)

const PORTS = new VersionedJson({ version: 1, parse: shaped({ ports: arePorts }) })

/** The last run's port is taken, so the address changes. */
export interface PortLostEvent {
  type: 'port-lost'
  port: number
  reason: string
}

type Run = Pick<Lifetime<PortLostEvent>, 'emit' | 'defer' | 'signal'>

/**
 * The ports of a run. Each is held from its choice until the node listens on it, or else any
 * socket that asks for a free port meanwhile, this process's own too, could be given it.
 */
export class Ports {
  readonly #path: string
  readonly #life: Run
  readonly #held = new Map<string, Server>()

  constructor(stateFolder: string, life: Run) {
    this.#path = join(stateFolder, 'ports.json')
    this.#life = life
    life.defer(() => Promise.all([...this.#held.keys()].map(this.release)))
  }

  /**
   * Replaces each port 0 with the port of the last run, or else a free one, so that the addresses
   * in provider records and in followers' commands outlast a restart.
   *
   * @throws If an address with a port of the user's choice cannot be listened on.
   */
  async choose(listen: readonly Multiaddr[]): Promise<Multiaddr[]> {
    // The ports are only a preference, so a file that cannot be read counts as none.
    const saved = await readRecordFile(this.#path, PORTS).catch(() => undefined)
    const ports = { ...saved?.ports }
    const chosen = [...listen]
    // Fixed ports go first, so that no other address gets one of them.
    const fixedFirst = listen
      .map((address, place) => ({ address, place, ...getNetConfig(address) }))
      .sort((a, b) => (b.port ?? 0) - (a.port ?? 0))
    for (const { address, place, type, host, port: wanted = 0 } of fixedFirst) {
      const kept = wanted === 0 ? saved?.ports[host] : undefined
      const server = await holdPort(host, kept ?? wanted)
        .catch((error) => {
          if (kept === undefined) throw error
          this.#life.emit({ type: 'port-lost', port: kept, reason: describeSystemError(error) })
          return holdPort(host, 0)
        })
        .catch((cause) => {
          throw new Error(`Cannot listen on ${address}: ${describeSystemError(cause)}`, { cause })
        })
      const { port } = server.address() as AddressInfo
      ports[host] = port
      chosen[place] = multiaddr(`/${type}/${host}/tcp/${port}`)
      this.#held.set(`${chosen[place]}`, server)
      // A choice that outlasts the run has missed the clean-up.
      if (this.#life.signal.aborted) await this.release(chosen[place])
    }
    await writeRecordFile(this.#path, PORTS, { ports })
    return chosen
  }

  readonly release = async (address: Multiaddr | string): Promise<void> => {
    const server = this.#held.get(`${address}`)
    this.#held.delete(`${address}`)
    if (server !== undefined) await once(server.close(), 'close')
  }
}

async function holdPort(host: string, port: number): Promise<Server> {
  const server = createServer((socket) => socket.destroy()).listen({ host, port, ipv6Only: true })
  await once(server, 'listening')
  return server
}

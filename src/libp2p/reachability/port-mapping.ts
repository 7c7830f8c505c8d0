import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import type { Connection } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import { ofPeer, portOf, scopeOf } from './addresses.js'
import type { Observer } from './contacts.js'
import type { Context } from './context.js'
import { dialDirect } from './direct-dial.js'
import { protect } from './protect.js'

const CONNECT_TIMEOUT_MS = 3_000
const LOOK_TIMEOUT_MS = 8_000
const OBSERVERS_TRIED = 3

/** How the router treats the local port from which holes are punched. */
export interface PortMapping {
  localPort: number
  /** What that port looks like from the internet. */
  outside: Multiaddr
  /** False if each connection gets another outside port, so that a reader cannot aim at one. */
  isStable: boolean
}

interface Sighting {
  connection: Connection
  outside: Multiaddr
}

/**
 * Learns the mapping by dialling a peer from the port and hearing what it saw. That connection, the
 * anchor, stays open: it keeps the mapping alive, and it breaks when the outside address changes.
 */
export class PortMapper {
  readonly #context: Context
  #mapping: PortMapping | undefined
  #anchor: Connection | undefined
  #learning: Promise<PortMapping | undefined> | undefined
  readonly #failed = new WeakSet<Connection>()

  constructor(context: Context) {
    this.#context = context
  }

  /** What was last learned. It stands while a broken anchor is being replaced. */
  get mapping(): PortMapping | undefined {
    return this.#mapping
  }

  /** Undefined if no connected peer can tell. */
  async current(): Promise<PortMapping | undefined> {
    if (this.#anchor?.status === 'open') return this.#mapping
    this.#learning ??= this.#learn().finally(() => {
      this.#learning = undefined
    })
    return this.#learning
  }

  async #learn(): Promise<PortMapping | undefined> {
    const { contacts, log, signal } = this.#context
    const hasFailed = ({ connection }: Observer): number => Number(this.#failed.has(connection))
    const observers = contacts.observers().sort((a, b) => hasFailed(a) - hasFailed(b))
    for (const [index, observer] of observers.slice(0, OBSERVERS_TRIED).entries()) {
      try {
        this.#mapping = await this.#learnFrom(observer, observers[index + 1] ?? observer)
        return this.#mapping
      } catch (error) {
        signal.throwIfAborted()
        this.#failed.add(observer.connection)
        log('could not learn the mapping from %p - %e', observer.connection.remotePeer, error)
      }
    }
    this.#mapping = undefined
    return undefined
  }

  async #learnFrom(observer: Observer, other: Observer): Promise<PortMapping> {
    const localPort = await freePort()
    const first = await this.#look(observer, localPort)
    let last = first
    if (portOf(first.outside) !== localPort) {
      // The router changes ports, and only a second look tells whether it always picks the same.
      const hangUp = (): void => first.connection.abort(new Error('The port has been seen'))
      if (other === observer) hangUp()
      last = await this.#look(other, localPort).finally(hangUp)
    }
    this.#anchor = last.connection
    await protect(this.#context.components, last.connection.remotePeer)
    const isStable = portOf(last.outside) === localPort || last.outside.equals(first.outside)
    return { localPort, outside: last.outside, isStable }
  }

  #look({ connection: known }: Observer, localPort: number): Promise<Sighting> {
    const { components, contacts, signal: stopped } = this.#context
    const deadline = { signal: stopped, timeoutMs: LOOK_TIMEOUT_MS, what: 'Identify' }
    return withDeadline(deadline, async (signal) => {
      const address = ofPeer(known.remoteAddr, known.remotePeer)
      const options = { signal, localPort, connectTimeoutMs: CONNECT_TIMEOUT_MS }
      const connection = await dialDirect(components, address, options)
      try {
        const { seenAt: outside } = await contacts.until(() => contacts.on(connection), signal)
        if (outside && scopeOf(outside) === 'internet') return { connection, outside }
        throw new Error('The peer saw no public address')
      } catch (error) {
        connection.abort(error as Error)
        throw error
      }
    })
  }
}

/** Linux lets dials share a port with each other, but not with a listener. So this is a new one. */
async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return port
}

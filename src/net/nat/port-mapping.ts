import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Connection } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import { hostOf, portOf, scopeOf, withPeerId } from '../addresses.js'
import type { Observer } from './contacts.js'
import { type Context, protect } from './context.js'
import { dialDirect } from './direct-dial.js'

const CONNECT_TIMEOUT_MS = 3_000
const LOOK_TIMEOUT_MS = 8_000
const OBSERVERS_TRIED = 3
/** Packets that are still on their way would keep the router's entry for a closed connection. */
const SETTLE_MS = 500

/** `untested`: the router changes the port, and only one peer is there to see how. */
export type Stability = 'stable' | 'random' | 'untested'

/** How the router treats the local port from which holes are punched. */
export interface PortMapping {
  localPort: number
  /** What that port looks like from the internet. */
  outside: Multiaddr
  /** Whether each connection gets the same outside port, so that a reader can aim at it. */
  stability: Stability
  /** False while `stability` rests on one peer's word, and a second peer's may overrule it. */
  isCertain: boolean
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
  #learning: Promise<void> | undefined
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
    this.#learning ??= this.#learn().finally(() => {
      this.#learning = undefined
    })
    await this.#learning
    return this.#mapping
  }

  async #learn(): Promise<void> {
    if (this.#anchor?.status !== 'open') this.#mapping = await this.#anchorAnew()
    const [mapping, anchor] = [this.#mapping, this.#anchor]
    if (mapping === undefined || mapping.isCertain || anchor === undefined) return
    const other = this.#observerBesides(anchor)
    if (other === undefined) return
    await this.#trying(other, async () => {
      const { connection, outside } = await this.#look(other, mapping.localPort)
      connection.abort(new Error('The port has been seen'))
      mapping.stability = outside.equals(mapping.outside) ? 'stable' : 'random'
      mapping.isCertain = true
    })
  }

  async #anchorAnew(): Promise<PortMapping | undefined> {
    const hasFailed = ({ connection }: Observer): number => Number(this.#failed.has(connection))
    const observers = this.#context.contacts.observers().sort((a, b) => hasFailed(a) - hasFailed(b))
    for (const observer of observers.slice(0, OBSERVERS_TRIED)) {
      const mapping = await this.#trying(observer, () => this.#anchorAt(observer))
      if (mapping !== undefined) return mapping
    }
    return undefined
  }

  async #anchorAt(observer: Observer): Promise<PortMapping> {
    const { components, signal } = this.#context
    const localPort = await freePort()
    let sighting = await this.#look(observer, localPort)
    let stability: Stability = portOf(sighting.outside) === localPort ? 'stable' : 'untested'
    if (stability === 'untested' && this.#observerBesides(sighting.connection) === undefined) {
      // Another port for the same peer suggests a random router. The same port shows nothing.
      const { connection, outside } = sighting
      connection.abort(new Error('The port has been seen'))
      await sleep(SETTLE_MS, undefined, { signal })
      sighting = await this.#look(observer, localPort)
      if (!sighting.outside.equals(outside)) stability = 'random'
    }
    this.#anchor = sighting.connection
    await protect(components, sighting.connection.remotePeer)
    return { localPort, outside: sighting.outside, stability, isCertain: stability === 'stable' }
  }

  /** One on another host, since some routers pick the port by the host that is dialled. */
  #observerBesides({ remoteAddr }: Connection): Observer | undefined {
    return this.#context.contacts
      .observers()
      .find(
        ({ connection }) =>
          !this.#failed.has(connection) && hostOf(connection.remoteAddr) !== hostOf(remoteAddr),
      )
  }

  async #trying<Result>(
    { connection }: Observer,
    work: () => Promise<Result>,
  ): Promise<Result | undefined> {
    try {
      return await work()
    } catch (error) {
      this.#context.signal.throwIfAborted()
      this.#failed.add(connection)
      this.#context.log('could not learn the mapping from %p - %e', connection.remotePeer, error)
      return undefined
    }
  }

  #look({ connection: known }: Observer, localPort: number): Promise<Sighting> {
    const { components, contacts, signal: stopped } = this.#context
    const deadline = { signal: stopped, timeoutMs: LOOK_TIMEOUT_MS, what: 'Identify' }
    return withDeadline(deadline, async (signal) => {
      const address = withPeerId(known.remoteAddr, known.remotePeer)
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

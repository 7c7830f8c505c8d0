import { EventEmitter, once } from 'node:events'
import type { Connection, IdentifyResult } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { TCP } from '@multiformats/multiaddr-matcher'
import { familyOf, hostOf, isPlainTcp, type Scope, scopeOf, widest } from '../addresses.js'
import type { NodeComponents } from '../internals.js'

/** A peer on a direct connection, with what it said of itself and of this node. */
export interface Contact {
  connection: Connection
  protocols: readonly string[]
  /** Where the connection came from, as the peer saw it. Undefined unless it is plain TCP. */
  seenAt: Multiaddr | undefined
}

/** A contact that this node dialled over TCP, and that saw it at a public address. */
export interface Observer extends Contact {
  seenAt: Multiaddr
}

/** The identified peers that are connected now. */
export class Contacts {
  readonly #byConnection = new Map<Connection, Contact>()
  readonly #changes = new EventEmitter().setMaxListeners(0)

  constructor({ events }: NodeComponents, signal: AbortSignal) {
    events.addEventListener('peer:identify', ({ detail }) => this.#identified(detail), { signal })
    events.addEventListener('connection:close', ({ detail }) => this.#closed(detail), { signal })
  }

  onChange(listener: () => void): void {
    this.#changes.on('change', listener)
  }

  /** Resolves with what `find` gives, as soon as it gives anything. */
  async until<Found>(find: () => Found | undefined, signal: AbortSignal): Promise<Found> {
    for (;;) {
      const found = find()
      if (found !== undefined) return found
      await once(this.#changes, 'change', { signal })
    }
  }

  on(connection: Connection): Contact | undefined {
    return this.#byConnection.get(connection)
  }

  /** One for each peer that this node dialled, oldest first. */
  dialled(protocol?: string): Contact[] {
    const byPeer = new Map<string, Contact>()
    for (const contact of this.#byConnection.values()) {
      const { direction, remotePeer, status } = contact.connection
      if (direction !== 'outbound' || status !== 'open' || byPeer.has(`${remotePeer}`)) continue
      if (protocol === undefined || contact.protocols.includes(protocol)) {
        byPeer.set(`${remotePeer}`, contact)
      }
    }
    return [...byPeer.values()]
  }

  /** In IPv4 if there are any. Those come first that agree with the most others on the host. */
  observers(protocol?: string): Observer[] {
    const all = this.dialled().filter(isObserver)
    const inIp4 = all.filter(({ seenAt }) => familyOf(seenAt) === 'ip4')
    const byHost = new Map<string, Observer[]>()
    for (const observer of inIp4.length > 0 ? inIp4 : all) {
      const host = hostOf(observer.seenAt)
      byHost.set(host, [...(byHost.get(host) ?? []), observer])
    }
    return [...byHost.values()]
      .sort((a, b) => b.length - a.length)
      .flat()
      .filter(({ protocols }) => protocol === undefined || protocols.includes(protocol))
  }

  /** How far away the farthest peer is. Strangers that dialled in count only if there is no other. */
  scope(): Scope | undefined {
    const dialled = this.dialled()
    return widest((dialled.length > 0 ? dialled : [...this.#byConnection.values()]).map(distanceTo))
  }

  #identified({ connection, protocols, observedAddr }: IdentifyResult): void {
    if (!connection.direct || connection.status !== 'open') return
    const known = this.#byConnection.get(connection)
    // A later push of the peer's news says nothing about this node.
    const seenAt = observedAddr && isPlainTcp(observedAddr) ? observedAddr : known?.seenAt
    this.#byConnection.set(connection, {
      connection,
      protocols: protocols.length > 0 ? protocols : (known?.protocols ?? []),
      seenAt,
    })
    this.#changes.emit('change')
  }

  #closed(connection: Connection): void {
    if (this.#byConnection.delete(connection)) this.#changes.emit('change')
  }
}

/** The peer's view tells more than its address does, which may be a name. */
export function distanceTo({ connection, seenAt }: Contact): Scope {
  if (seenAt !== undefined) return scopeOf(seenAt)
  return TCP.matches(connection.remoteAddr) ? scopeOf(connection.remoteAddr) : 'loopback'
}

function isObserver(contact: Contact): contact is Observer {
  const { seenAt, connection } = contact
  return (
    seenAt !== undefined && scopeOf(seenAt) === 'internet' && TCP.exactMatch(connection.remoteAddr)
  )
}

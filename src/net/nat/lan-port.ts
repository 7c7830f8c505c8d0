import type { Multiaddr } from '@multiformats/multiaddr'
import { hostOf, isPlainTcp, scopeOf } from '../addresses.js'
import { askToDialBack } from './autonat-client.js'
import type { Context } from './context.js'
import { isHub } from './hub-relay.js'
import type { PortState } from './public-address.js'

const RETRY_MS = 15_000
const RECHECK_MS = 10 * 60_000

/** Finds out whether a firewall keeps the local network out. Only a hub will dial a private address. */
export class LanPort {
  state: PortState = 'unanswered'
  readonly #context: Context
  #tested = ''
  #dueAtMs = 0

  constructor(context: Context) {
    this.#context = context
  }

  /** Asks a hub to dial one of the listeners, if that is due. */
  async check(listeners: Multiaddr[]): Promise<void> {
    const { components, contacts, signal } = this.#context
    const hub = contacts
      .dialled()
      .find((each) => isHub(each) && each.seenAt && scopeOf(each.seenAt) === 'lan')
    if (hub === undefined) return
    const host = hostOf(hub.seenAt as Multiaddr)
    const own = listeners.filter((address) => isPlainTcp(address) && hostOf(address) === host)
    const subject = `${hub.connection.id} ${own}`
    if (subject === this.#tested && performance.now() < this.#dueAtMs) return
    this.#tested = subject
    const answer =
      own.length === 0
        ? 'unanswered'
        : await askToDialBack(hub.connection, components.peerId, own, signal)
    this.state = typeof answer === 'string' ? answer : 'open'
    this.#dueAtMs = performance.now() + (this.state === 'open' ? RECHECK_MS : RETRY_MS)
  }
}

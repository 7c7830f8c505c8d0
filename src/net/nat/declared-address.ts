import { lookup } from 'node:dns/promises'
import { connect } from 'node:net'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { TCP } from '@multiformats/multiaddr-matcher'
import { withDeadline } from '@softstate/core/internal'
import { familyOf, hostOf, isPlainTcp, portOf } from '../addresses.js'
import { onArrival } from './arrivals.js'
import type { Context } from './context.js'

const TIMEOUT_MS = 3_000
const RETRY_MS = 15_000
const RECHECK_MS = 10 * 60_000
const FAMILIES: Record<string, 4 | 6> = { dns4: 4, dns6: 6 }

/** What shows that an address leads to this node: a peer came in, or the node's own dial did. */
export type Proof = 'checking' | 'visitor' | 'own-dial' | 'none'

/**
 * Tests the addresses that the node was told to announce, which may be mistyped or lead nowhere.
 * AutoNAT alone cannot: it takes no name, no private address, and no host but the asker's.
 */
export class DeclaredAddress {
  /** With IP addresses in place of names. */
  resolved: Multiaddr[] = []
  readonly #context: Context
  #ownDial: 'checking' | 'arrived' | 'failed' = 'checking'
  #hasVisitor = false
  #tested = ''
  #dueAtMs = 0
  #onArrival = (): void => {}

  constructor(context: Context, onChange: () => void) {
    const { components, signal } = context
    this.#context = context
    onArrival(context, () => this.#onArrival())
    components.events.addEventListener(
      'connection:open',
      ({ detail: { direct, direction } }) => {
        if (!direct || direction !== 'inbound' || this.#hasVisitor) return
        this.#hasVisitor = true
        onChange()
      },
      { signal },
    )
  }

  get proof(): Proof {
    if (this.#hasVisitor) return 'visitor'
    return ({ checking: 'checking', arrived: 'own-dial', failed: 'none' } as const)[this.#ownDial]
  }

  /** Dials the addresses, if that is due. */
  async check(): Promise<void> {
    const { addressManager, transportManager } = this.#context.components
    const declared = addressManager.getAnnounceAddrs().filter((each) => TCP.exactMatch(each))
    const subject = `${declared} ${transportManager.getAddrs()}`
    if (subject === this.#tested && performance.now() < this.#dueAtMs) return
    this.#tested = subject
    this.resolved = (await Promise.all(declared.map((each) => this.#resolve(each)))).flat()
    const hasArrived = await this.#dial(this.resolved)
    // Many routers loop no packet back, so a failure counts against a visitor only after a success.
    if (this.#ownDial === 'arrived' && !hasArrived) this.#hasVisitor = false
    this.#ownDial = hasArrived ? 'arrived' : 'failed'
    this.#dueAtMs = performance.now() + (hasArrived ? RECHECK_MS : RETRY_MS)
  }

  /** The gater comes first, since even the lookup of a name leaves the machine. */
  async #resolve(address: Multiaddr): Promise<Multiaddr[]> {
    const { components, signal: stopped } = this.#context
    if (await components.connectionGater.denyDialMultiaddr?.(address)) return []
    if (isPlainTcp(address)) return [address]
    const deadline = { signal: stopped, timeoutMs: TIMEOUT_MS, what: 'The lookup' }
    const options = { all: true, family: FAMILIES[familyOf(address)] ?? 0 } as const
    const found = await withDeadline(deadline, () => lookup(hostOf(address), options)).catch(
      () => [],
    )
    const port = portOf(address)
    const all = found.map((ip) =>
      this.#resolve(multiaddr(`/ip${ip.family}/${ip.address}/tcp/${port}`)),
    )
    return (await Promise.all(all)).flat()
  }

  /** Plain sockets, since libp2p will not dial its own peer id. An answer alone may be another's. */
  async #dial(addresses: Multiaddr[]): Promise<boolean> {
    if (addresses.length === 0) return false
    const sockets = addresses.map((each) => connect({ host: hostOf(each), port: portOf(each) }))
    const outcome = new Promise<boolean>((resolve) => {
      let open = sockets.length
      this.#onArrival = () => resolve(true)
      for (const socket of sockets) {
        socket.on('error', () => {}).on('close', () => --open === 0 && resolve(false))
      }
    })
    const deadline = { signal: this.#context.signal, timeoutMs: TIMEOUT_MS, what: 'The dial' }
    return withDeadline(deadline, () => outcome)
      .catch(() => false)
      .finally(() => {
        for (const socket of sockets) socket.destroy()
      })
  }
}

import {
  type Connection,
  DialError,
  type MultiaddrConnection,
  setMaxListeners,
  type Upgrader,
  type UpgraderOptions,
} from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { timeoutError, withDeadline } from '@softstate/core/internal'
import type { NodeComponents } from '../internals.js'

const HANDSHAKE_TIMEOUT_MS = 10_000

interface DirectDialOptions {
  signal: AbortSignal
  /** How long TCP may take. The handshake after it has time of its own. */
  connectTimeoutMs: number
  localPort?: number
  /** Answers the handshake and does not begin it, as one end of a punch must. */
  answers?: boolean
}

/**
 * Opens one more connection, past libp2p's dial queue: that would hand back an existing one, and
 * forgets the local port and the role. The node's connection gater is still obeyed.
 */
export async function dialDirect(
  { connectionGater, transportManager, upgrader }: NodeComponents,
  address: Multiaddr,
  { signal, connectTimeoutMs, localPort, answers = false }: DirectDialOptions,
): Promise<Connection> {
  const transport = transportManager.dialTransportForMultiaddr(address)
  if (transport === undefined || (await connectionGater.denyDialMultiaddr?.(address))) {
    throw new DialError(`This node does not dial ${address}`)
  }
  const what = `Dialling ${address}`
  const timeoutMs = connectTimeoutMs + HANDSHAKE_TIMEOUT_MS
  // The socket keeps its signal for life, so it must be one that never aborts after the dial.
  return withDeadline({ signal, timeoutMs, what }, async (dialling) => {
    const tcp = new AbortController()
    const timer = setTimeout(
      () => tcp.abort(timeoutError(what, connectTimeoutMs)),
      connectTimeoutMs,
    )
    dialling.addEventListener('abort', () => tcp.abort(dialling.reason))
    setMaxListeners(Infinity, tcp.signal)
    const upgradeOutbound = (socket: MultiaddrConnection, options: UpgraderOptions) => {
      clearTimeout(timer)
      // The multiplexer takes its role from the direction, and not from `initiator`.
      if (answers) socket.direction = 'inbound'
      return upgrader.upgradeOutbound(socket, { ...options, initiator: !answers })
    }
    const options = { signal: tcp.signal, localPort, upgrader: { upgradeOutbound } as Upgrader }
    return transport.dial(address, options).finally(() => clearTimeout(timer))
  })
}

/** Runs the dials together. The first connection wins, and the other dials are given up. */
export async function dialAny(
  components: NodeComponents,
  addresses: readonly Multiaddr[],
  options: DirectDialOptions,
  dial = dialDirect,
): Promise<Connection> {
  options.signal.throwIfAborted()
  const race = new AbortController()
  const signal = AbortSignal.any([options.signal, race.signal])
  setMaxListeners(Infinity, signal)
  const dials = addresses.map((address) => dial(components, address, { ...options, signal }))
  return Promise.any(dials).finally(() => race.abort())
}

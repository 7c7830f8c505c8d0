import { once } from 'node:events'
import type { Connection, PeerId, Stream } from '@libp2p/interface'
import { pbStream } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import {
  hostOf,
  isPlainTcp,
  parseAddresses,
  portOf,
  scopeOf,
  withoutPeerId,
  withPeerId,
} from '../addresses.js'
import type { NodeComponents } from '../internals.js'
import { dialAny } from './direct-dial.js'
import { DialReply, DialRequest } from './generated/autonat.js'

export const AUTONAT_PROTOCOL = '/libp2p/autonat/1.0.0'

const DIAL = 0
const DIAL_RESPONSE = 1
const OK = 0
const DIAL_ERROR = 100
const DIAL_REFUSED = 101
const MAX_MESSAGE_BYTES = 4096
const ADDRESSES_PER_REQUEST = 4
const DIAL_BACK_TIMEOUT_MS = 3_000
/** A Go server reports a failure only after 15 seconds, so that it cannot serve as a port scanner. */
const REPLY_TIMEOUT_MS = 25_000
/** A stock js server takes the asking connection for its dial, and says this whatever the truth. */
const DID_NOT_DIAL = 'Unexpected remote address'

/** The address at which the server got through, or why there is none. */
export type DialBackAnswer = Multiaddr | 'closed' | 'unanswered'

/**
 * Asks an AutoNAT server to dial this node. libp2p's own client cannot be asked: it tests no address
 * behind a router, and calls one closed only after failures from eight networks.
 */
export function askToDialBack(
  server: Connection,
  self: PeerId,
  addresses: readonly Multiaddr[],
  stopped: AbortSignal,
): Promise<DialBackAnswer> {
  const deadline = { signal: stopped, timeoutMs: REPLY_TIMEOUT_MS, what: 'AutoNAT' }
  return withDeadline(deadline, async (signal): Promise<DialBackAnswer> => {
    const stream = await server.newStream(AUTONAT_PROTOCOL, { signal })
    try {
      const messages = pbStream(stream, { maxDataLength: MAX_MESSAGE_BYTES })
      const peer = { id: self.toMultihash().bytes, addresses: addresses.map(({ bytes }) => bytes) }
      await messages.write({ type: DIAL, dial: { peer } } as DialRequest, DialRequest, { signal })
      const { result } = await messages.read(DialReply, { signal })
      if (result?.status === DIAL_ERROR && result.text !== DID_NOT_DIAL) return 'closed'
      if (result?.status !== OK) return 'unanswered'
      const dialled = multiaddr(result.address)
      const isDialled = (address: Multiaddr): boolean =>
        hostOf(address) === hostOf(dialled) && portOf(address) === portOf(dialled)
      return addresses.find(isDialled) ?? 'unanswered'
    } finally {
      stream.abort(new Error('AutoNAT is over'))
    }
  }).catch(() => 'unanswered')
}

/**
 * Answers one request, and dials only the host that asked. libp2p's own server would take the
 * asking connection for the test, and refuses a peer on the local network.
 */
export function dialBack(
  components: NodeComponents,
  stream: Stream,
  asker: Connection,
): Promise<void> {
  const host = hostOf(asker.remoteAddr)
  // A dial to this machine passes no router, so it says nothing of the way in from the internet.
  const isHere = components.addressManager
    .getAddresses()
    .some((own) => isPlainTcp(own) && hostOf(own) === host)
  const scope = scopeOf(asker.remoteAddr)
  const mayDial = asker.direct && (scope === 'lan' || (scope === 'internet' && !isHere))

  async function test(told: Uint8Array[]): Promise<Partial<DialReply.Result>> {
    const addresses = parseAddresses(mayDial ? told : [])
      .filter((each) => isPlainTcp(each) && hostOf(each) === host)
      .slice(0, ADDRESSES_PER_REQUEST)
      .map((each) => withPeerId(each, asker.remotePeer))
    if (
      addresses.length === 0 ||
      (await components.connectionGater.denyDialMultiaddr?.(addresses[0]))
    ) {
      return { status: DIAL_REFUSED }
    }
    const signal = AbortSignal.timeout(DIAL_BACK_TIMEOUT_MS)
    try {
      const connection = await dialAny(components, addresses, {
        signal,
        connectTimeoutMs: DIAL_BACK_TIMEOUT_MS,
      })
      connection.close().catch((error) => connection.abort(error))
      return { status: OK, address: Uint8Array.from(withoutPeerId(connection.remoteAddr).bytes) }
    } catch {
      // Every failure takes the same time, so that it tells nothing of the host's other ports.
      if (!signal.aborted) await once(signal, 'abort')
      return { status: DIAL_ERROR }
    }
  }

  return withDeadline({ timeoutMs: REPLY_TIMEOUT_MS, what: 'AutoNAT' }, async (signal) => {
    const messages = pbStream(stream, { maxDataLength: MAX_MESSAGE_BYTES })
    const { dial } = await messages.read(DialRequest, { signal })
    const result = await test(dial?.peer?.addresses ?? [])
    await messages.write({ type: DIAL_RESPONSE, result } as DialReply, DialReply, { signal })
    await stream.close({ signal })
  }).catch((error) => stream.abort(error))
}

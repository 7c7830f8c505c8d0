import type { Connection, PeerId } from '@libp2p/interface'
import { pbStream } from '@libp2p/utils'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import { hostOf, portOf } from '../addresses.js'
import { DialReply, DialRequest } from './generated/autonat.js'

export const AUTONAT_PROTOCOL = '/libp2p/autonat/1.0.0'

const DIAL = 0
export const OK = 0
export const DIAL_ERROR = 100
export const MAX_MESSAGE_BYTES = 4096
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

import { once } from 'node:events'
import type { Connection, Stream } from '@libp2p/interface'
import { pbStream } from '@libp2p/utils'
import { multiaddr } from '@multiformats/multiaddr'
import { withDeadline } from '@softstate/core/internal'
import { hostOf, isPlainTcp, ofPeer } from '../addresses.js'
import { DIAL_ERROR, MAX_MESSAGE_BYTES, OK } from './autonat-client.js'
import type { NodeComponents } from './components.js'
import { dialDirect } from './direct-dial.js'
import { DialReply, DialRequest } from './generated/autonat.js'

const DIAL_REFUSED = 101
const DIAL_TIMEOUT_MS = 3_000
const REQUEST_TIMEOUT_MS = 10_000

/** Answers AutoNAT for a peer on the local network, as no stock server does. It dials only that host. */
export function dialBackOnLan(
  components: NodeComponents,
  stream: Stream,
  asker: Connection,
): Promise<void> {
  async function test(told: Uint8Array[]): Promise<Partial<DialReply.Result>> {
    const address = told
      .map((bytes) => multiaddr(bytes))
      .find((each) => isPlainTcp(each) && hostOf(each) === hostOf(asker.remoteAddr))
    if (address === undefined || (await components.connectionGater.denyDialMultiaddr?.(address))) {
      return { status: DIAL_REFUSED }
    }
    const signal = AbortSignal.timeout(DIAL_TIMEOUT_MS)
    try {
      const options = { signal, connectTimeoutMs: DIAL_TIMEOUT_MS }
      const connection = await dialDirect(components, ofPeer(address, asker.remotePeer), options)
      connection.close().catch((error) => connection.abort(error))
      return { status: OK, address: Uint8Array.from(address.bytes) }
    } catch {
      // Every failure takes the same time, so that it tells nothing of the host's other ports.
      if (!signal.aborted) await once(signal, 'abort')
      return { status: DIAL_ERROR }
    }
  }

  return withDeadline({ timeoutMs: REQUEST_TIMEOUT_MS, what: 'AutoNAT' }, async (signal) => {
    const messages = pbStream(stream, { maxDataLength: MAX_MESSAGE_BYTES })
    const { dial } = await messages.read(DialRequest, { signal })
    const result = await test(dial?.peer?.addresses ?? [])
    await messages.write({ result } as DialReply, DialReply, { signal })
    await stream.close({ signal })
  }).catch((error) => stream.abort(error))
}

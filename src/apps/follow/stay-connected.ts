import { setTimeout as sleep } from 'node:timers/promises'
import type { Libp2p } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { Circuit } from '@multiformats/multiaddr-matcher'
import { peerIdOf } from '../../net/addresses.js'
import type { Reachability } from '../../net/nat/reachability.js'
import { describeError } from '../../runtime/errors.js'

const FIRST_RETRY_MS = 500
const LONGEST_RETRY_MS = 15_000
const CHECK_INTERVAL_MS = 1_000

export type ReachingNode = Libp2p<{ reachability: Reachability }>

export type PeerEvent =
  /** Once for each outage. It is dialled again and again. */
  | { type: 'peer-unreachable'; address: string; reason: string }
  /** After an outage. */
  | { type: 'peer-reached'; address: string }
  /** It answers, and does not speak the protocol that it was named for. */
  | { type: 'peer-unsuitable'; peerId: string; reason: string }

export interface StayConnectedOptions {
  signal: AbortSignal
  emit(event: PeerEvent): void
}

/**
 * Dials each address (which ends in a peer id) whenever it is not connected, until the abort.
 *
 * @param faultOf Says why a peer with these protocols is unsuitable.
 */
export async function stayConnected(
  node: ReachingNode,
  addresses: readonly Multiaddr[],
  faultOf: (protocols: string[]) => string | undefined,
  options: StayConnectedOptions,
): Promise<void> {
  const unchecked = new Set(addresses.map(peerIdOf))
  node.addEventListener('peer:identify', ({ detail }) => {
    const peerId = detail.peerId.toString()
    const reason = unchecked.delete(peerId) ? faultOf(detail.protocols) : undefined
    if (reason !== undefined) options.emit({ type: 'peer-unsuitable', peerId, reason })
  })
  await Promise.all(addresses.map((address) => keepDialling(node, address, options)))
}

async function keepDialling(
  node: ReachingNode,
  address: Multiaddr,
  { signal, emit }: StayConnectedOptions,
): Promise<void> {
  let failures = 0
  while (!signal.aborted) {
    let waitMs = CHECK_INTERVAL_MS
    try {
      // With a connection open, either only returns it.
      if (Circuit.matches(address)) await node.services.reachability.connect(address, { signal })
      else await node.dial(address)
      if (failures > 0) emit({ type: 'peer-reached', address: `${address}` })
      failures = 0
    } catch (error) {
      if (signal.aborted) return
      const reason = describeError(error)
      if (failures === 0) emit({ type: 'peer-unreachable', address: `${address}`, reason })
      waitMs = Math.min(FIRST_RETRY_MS * 2 ** failures++, LONGEST_RETRY_MS)
    }
    await sleep(waitMs, undefined, { signal }).catch(() => {})
  }
}

import { setTimeout as sleep } from 'node:timers/promises'
import type { Libp2p } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { describeError } from '../../common/errors.js'
import { peerIdOf } from './addresses.js'

const FIRST_RETRY_MS = 500
const LONGEST_RETRY_MS = 15_000
const CHECK_INTERVAL_MS = 1_000

export interface StayConnectedOptions {
  signal: AbortSignal
  note(line: string): void
  warn(line: string): void
}

/**
 * Dials each address (which ends in a peer id) whenever it is not connected, until the abort. It
 * warns once for each outage, and once for a peer in whose protocols `faultOf` finds a fault.
 */
export async function stayConnected(
  node: Libp2p,
  addresses: readonly Multiaddr[],
  faultOf: (protocols: string[]) => string | undefined,
  options: StayConnectedOptions,
): Promise<void> {
  const unchecked = new Set(addresses.map(peerIdOf))
  node.addEventListener('peer:identify', ({ detail: { peerId, protocols } }) => {
    const fault = unchecked.delete(peerId.toString()) ? faultOf(protocols) : undefined
    if (fault !== undefined) options.warn(`${peerId} ${fault}`)
  })
  await Promise.all(addresses.map((address) => keepDialling(node, address, options)))
}

async function keepDialling(
  node: Libp2p,
  address: Multiaddr,
  { signal, note, warn }: StayConnectedOptions,
): Promise<void> {
  let failures = 0
  while (!signal.aborted) {
    let waitMs = CHECK_INTERVAL_MS
    try {
      // With a connection open, this only returns it.
      await node.dial(address)
      if (failures > 0) note(`Reached ${address}`)
      failures = 0
    } catch (error) {
      if (signal.aborted) return
      if (failures === 0) warn(`cannot reach ${address} (${describeError(error)}); retrying`)
      waitMs = Math.min(FIRST_RETRY_MS * 2 ** failures++, LONGEST_RETRY_MS)
    }
    await sleep(waitMs, undefined, { signal }).catch(() => {})
  }
}

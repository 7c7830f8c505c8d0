import { setTimeout as sleep } from 'node:timers/promises'
import type { Libp2p } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'

const FIRST_RETRY_MS = 500
const LONGEST_RETRY_MS = 15_000
const CHECK_INTERVAL_MS = 1_000

export interface StayConnectedOptions {
  signal: AbortSignal
  /** Called once for each outage. */
  onUnreachable(error: unknown): void
  /** Called when an outage that was reported ends. */
  onReachable(): void
}

/** Dials `address` (which ends in a peer id) whenever it is not connected, until the abort. */
export async function stayConnected(
  node: Libp2p,
  address: Multiaddr,
  { signal, onUnreachable, onReachable }: StayConnectedOptions,
): Promise<void> {
  let failures = 0
  while (!signal.aborted) {
    let waitMs = CHECK_INTERVAL_MS
    try {
      // With a connection open, this only returns it.
      await node.dial(address)
      if (failures > 0) onReachable()
      failures = 0
    } catch (error) {
      if (signal.aborted) return
      if (failures === 0) onUnreachable(error)
      waitMs = Math.min(FIRST_RETRY_MS * 2 ** failures++, LONGEST_RETRY_MS)
    }
    await sleep(waitMs, undefined, { signal }).catch(() => {})
  }
}

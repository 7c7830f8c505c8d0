import type { Connection } from '@libp2p/interface'
import { Backoff, Loop, type LoopOptions } from '../runtime/loop.js'

const FIRST_RETRY_MS = 500
const LONGEST_RETRY_MS = 15_000

/**
 * Calls `dial` now, and again whenever it has failed or its connection has closed, until the abort.
 * It may give a connection that was open already. No timer runs while that connection lasts.
 */
export function keepDialling(
  options: Pick<LoopOptions, 'signal' | 'onFailure' | 'unref'>,
  dial: () => Promise<Connection>,
): Loop {
  let notBeforeMs = 0
  const retry = new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS)
  const loop: Loop = new Loop({ ...options, retry }, async () => {
    const waitMs = notBeforeMs - performance.now()
    if (waitMs > 0) return waitMs
    const connection = await dial()
    // A peer that takes each connection and then drops it must not be dialled without a pause.
    notBeforeMs = performance.now() + FIRST_RETRY_MS
    connection.addEventListener('close', loop.wake, { once: true })
    return connection.status === 'open' ? Infinity : FIRST_RETRY_MS
  })
  return loop
}

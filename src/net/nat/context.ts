import type { Logger, PeerId } from '@libp2p/interface'
import { Backoff, Loop, type LoopOptions } from '../../runtime/loop.js'
import type { NodeComponents } from '../internals.js'
import type { Contacts } from './contacts.js'

const RETRY_AFTER_FAULT_MS = 5_000
const PROTECTION = { value: 50, ttl: 30 * 60_000 }

/** For `confirmObservedAddr`. Stock AutoNAT retests an address once its time is up, and drops it unless a direct dial arrives. */
export const UNTIL_WITHDRAWN = { ttl: Infinity }

/** What the parts of one run of the service share. */
export interface Context {
  components: NodeComponents
  contacts: Contacts
  log: Logger
  /** In a closed group, where a hub carries files for members that no direct path joins. */
  isMember: boolean
  /** Aborts when the node stops. Every timer, listener and dial ends with it. */
  signal: AbortSignal
}

/** A loop that keeps no process alive, and logs a pass that fails and tries it again. */
export function inBackground(
  {
    signal,
    log,
    firstDelayMs,
  }: Pick<Context, 'log'> & Pick<LoopOptions, 'signal' | 'firstDelayMs'>,
  pass: () => Promise<number>,
): Loop {
  const retry = new Backoff(RETRY_AFTER_FAULT_MS, RETRY_AFTER_FAULT_MS)
  const onFailure = (error: unknown): void => log.error('a pass failed - %e', error)
  return new Loop({ signal, firstDelayMs, retry, onFailure, unref: true }, pass)
}

/** Makes the peer's connections the last that libp2p closes, and ones that announcing leaves open. */
export async function protect({ peerStore }: NodeComponents, peer: PeerId): Promise<void> {
  await peerStore.merge(peer, { tags: { 'softstate-reachability': PROTECTION } })
}

import type { Logger, PeerId } from '@libp2p/interface'
import type { Datastore } from 'interface-datastore'
import { Backoff, Loop } from '../../runtime/loop.js'
import type { KadInternals, NodeComponents } from '../internals.js'
import type { Contacts } from './contacts.js'

const RETRY_AFTER_FAULT_MS = 5_000
const PROTECTION = { value: 50, ttl: 30 * 60_000 }

/** For `confirmObservedAddr`. Stock AutoNAT retests an address once its time is up, and drops it unless a direct dial arrives. */
export const UNTIL_WITHDRAWN = { ttl: Infinity }

export interface ReachabilityInit {
  /** For a node that only fetches: it punches holes as a reader, and seeks no way to be reached. */
  dialOnly?: boolean
  /** Only these peers may relay, and only those of them that are hubs. Default: any peer may. */
  hubs?: readonly PeerId[]
  /** Asked where to listen as well, when one of `hubs` is first met on another machine. */
  listenForHub?(): readonly string[] | Promise<readonly string[]>
  /** Where good peers are saved. Default: the node's datastore. */
  datastore?: Datastore
  /** Tells apart networks that share a protocol. Peers saved under another name are not dialled. */
  networkName?: string
  /** Saved peers are not dialled until this resolves. Default: they are at the start. */
  joining?: Promise<unknown>
}

/** What the parts of one run of the service share. */
export interface Context {
  components: NodeComponents
  settings: ReachabilityInit
  dht: KadInternals | undefined
  contacts: Contacts
  log: Logger
  /** In a closed group, where a hub carries files for members that no direct path joins. */
  isMember: boolean
  /** Aborts when the node stops. Every timer, listener and dial ends with it. */
  signal: AbortSignal
  /** Call it when the status may have changed. */
  report(): void
}

/** A loop that keeps no process alive, and logs a pass that fails and tries it again. */
export function inBackground(
  { signal, log }: Pick<Context, 'log' | 'signal'>,
  pass: () => Promise<number>,
  firstDelayMs = 0,
): Loop {
  const retry = new Backoff(RETRY_AFTER_FAULT_MS, RETRY_AFTER_FAULT_MS)
  const onFailure = (error: unknown): void => log.error('a pass failed - %e', error)
  return new Loop({ signal, firstDelayMs, retry, onFailure, unref: true }, pass)
}

/** Makes the peer's connections the last that libp2p closes, and ones that announcing leaves open. */
export async function protect({ peerStore }: NodeComponents, peer: PeerId): Promise<void> {
  await peerStore.merge(peer, { tags: { 'softstate-reachability': PROTECTION } })
}

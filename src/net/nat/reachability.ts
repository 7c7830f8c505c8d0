import { type IdentifyPush, identifyPush } from '@libp2p/identify'
import {
  type AbortOptions,
  type Connection,
  NotStartedError,
  type PeerId,
  serviceDependencies,
  setMaxListeners,
  start,
  stop,
  TypedEventEmitter,
  type TypedEventTarget,
} from '@libp2p/interface'
import { refuseUnknown } from '@softstate/core/internal'
import { Cleanups } from '../../runtime/cleanups.js'
import { isInClosedGroup } from '../group.js'
import { kadDhtOf, type NodeComponents, type RelayTransport, sibling } from '../internals.js'
import type { ConnectTarget } from './connect.js'
import { Contacts } from './contacts.js'
import type { ReachabilityInit } from './context.js'
import { Monitor } from './monitor.js'
import { relayTransportOf } from './relays.js'
import { type ReachabilityStatus, stoppedStatus } from './status.js'

/** Changes of address come in runs, which share one push. */
const PUSH_DELAY_MS = 1_000
const TAG = 'softstate/reachability'

export type { ReachabilityInit }

export interface ReachabilityEvents {
  /** Anything in the status has changed. */
  change: CustomEvent<ReachabilityStatus>
  /** `connect` has settled for a relayed connection to this peer. Once for each such connection. */
  relayed: CustomEvent<PeerId>
}

export interface Reachability extends TypedEventTarget<ReachabilityEvents> {
  /** While the node is stopped it has no peers, and the status says so. */
  status(): ReachabilityStatus
  /**
   * Gives a direct connection, through a punched hole if the peer is behind NAT. Where the given
   * addresses fail, or there are none, the peer is looked up by its id. In a closed group, it gives
   * one through the hub if there is no other. That one closes if a hole is punched after all.
   *
   * @throws {NotStartedError} While the node is stopped.
   * @throws {NoDirectPathError} If the peer can be reached only through a relay that carries no files.
   */
  connect(peer: ConnectTarget, options?: AbortOptions): Promise<Connection>
}

/**
 * Makes a node reachable, on a public host and behind NAT, and says how it stands. The node needs
 * the TCP transport and `identify`.
 *
 * @example
 * const services = { reachability: reachability(), dht, identify: identify(), ping: ping() }
 * const node = await createLibp2p({ ...options, services })
 * node.services.reachability.addEventListener('change', ({ detail }) => console.log(detail.kind))
 * @throws {TypeError} For an unknown setting.
 */
export function reachability(
  init: ReachabilityInit = {},
): (components: NodeComponents) => Reachability {
  const { dialOnly, hubs, listenForHub, datastore, networkName, joining, ...unknown } = init
  refuseUnknown(unknown)
  return (components) => new ReachabilityService(components, { ...init })
}

/** For a sibling service. Undefined if the node has none. */
export function reachabilityOf(components: object): Reachability | undefined {
  return sibling(components, TAG)
}

class ReachabilityService extends TypedEventEmitter<ReachabilityEvents> implements Reachability {
  readonly [Symbol.toStringTag] = TAG
  readonly [serviceDependencies] = ['@libp2p/identify']
  readonly #components: NodeComponents
  readonly #settings: ReachabilityInit
  readonly #transport: RelayTransport
  /** Stock modules that the node came without, which libp2p therefore does not start. */
  readonly #addedTransport: unknown
  #addedPush: IdentifyPush | undefined
  readonly #cleanups = new Cleanups()
  #monitor: Monitor | undefined
  #reported = ''
  readonly #toldOf = new WeakSet<Connection>()

  constructor(components: NodeComponents, settings: ReachabilityInit) {
    super()
    this.#components = components
    this.#settings = settings
    const { transport, isAdded } = relayTransportOf(components)
    this.#transport = transport
    this.#addedTransport = isAdded ? transport : undefined
  }

  status(): ReachabilityStatus {
    return this.#monitor?.status() ?? stoppedStatus()
  }

  async connect(peer: ConnectTarget, { signal }: AbortOptions = {}): Promise<Connection> {
    if (this.#monitor === undefined) throw new NotStartedError('The node is not started')
    const connection = await this.#monitor.connect(peer, signal)
    if (!connection.direct && !this.#toldOf.has(connection)) {
      this.#toldOf.add(connection)
      this.safeDispatchEvent('relayed', { detail: connection.remotePeer })
    }
    return connection
  }

  async start(): Promise<void> {
    // Peers that stay connected hear of a new address only through a push.
    if (sibling(this.#components, '@libp2p/identify-push') === undefined) {
      this.#addedPush ??= identifyPush({ runOnSelfUpdate: false, debounce: 0 })(this.#components)
    }
    await start(this.#addedTransport, this.#addedPush)
  }

  /** Services start together, and this one needs its siblings. */
  async afterStart(): Promise<void> {
    const components = this.#components
    const stopping = new AbortController()
    const { signal } = stopping
    setMaxListeners(Infinity, signal)
    this.#cleanups.defer(() => stopping.abort())
    this.#pushUpdates(signal)
    this.#monitor = new Monitor(
      {
        components,
        settings: this.#settings,
        dht: kadDhtOf(components),
        contacts: new Contacts(components, signal),
        log: components.logger.forComponent('softstate:reachability'),
        isMember: isInClosedGroup(components),
        signal,
        report: this.#report,
      },
      this.#transport,
    )
    components.events.addEventListener('self:peer:update', this.#report, { signal })
    await this.#monitor.start(this.#cleanups)
  }

  async beforeStop(): Promise<void> {
    this.#monitor = undefined
    this.#reported = ''
    await this.#cleanups.run()
  }

  async stop(): Promise<void> {
    await stop(this.#addedTransport, this.#addedPush)
  }

  /** The module's own timer is set again as the node stops, and holds the process for a second. */
  #pushUpdates(signal: AbortSignal): void {
    let timer: NodeJS.Timeout | undefined
    const pushSoon = (): void => {
      clearTimeout(timer)
      timer = setTimeout(() => void this.#addedPush?.push(), PUSH_DELAY_MS)
    }
    this.#components.events.addEventListener('self:peer:update', pushSoon, { signal })
    signal.addEventListener('abort', () => clearTimeout(timer))
  }

  readonly #report = (): void => {
    const detail = this.#monitor?.status()
    if (detail === undefined || JSON.stringify(detail) === this.#reported) return
    this.#reported = JSON.stringify(detail)
    this.safeDispatchEvent('change', { detail })
  }
}

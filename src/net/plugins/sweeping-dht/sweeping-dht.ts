import type { AbortOptions, RoutingOptions } from '@libp2p/interface'
import { type KadDHT, type KadDHTComponents, kadDHT, type QueryEvent } from '@libp2p/kad-dht'
import type { CID } from 'multiformats/cid'
import { internalsOf, type KadInternals } from '../../internals.js'
import { ProvideService } from './provide-service.js'
import { type SweepingDHTInit, settingsFrom } from './settings.js'
import type { Sweep } from './sweep-api.js'

export interface SweepingDHT extends KadDHT {
  /**
   * Provides many CIDs, in keyspace order and as fast as the receivers take them. Resolves once
   * each was accepted by a peer or cancelled. If it rejects, the CIDs read so far stay queued.
   */
  provideMany(cids: Iterable<CID> | AsyncIterable<CID>, options?: AbortOptions): Promise<void>
  readonly sweep: Sweep
}

/**
 * `kadDHT`, with its providing done by a `Republisher` that sweeps the keyspace. It takes the same
 * options, and everything else about the DHT stays as it is.
 *
 * @example
 * const node = await createLibp2p({
 *   ...options,
 *   services: { dht: sweepingDHT(), identify: identify(), ping: ping() },
 * })
 * await node.contentRouting.provide(cid)
 * @throws {InvalidParametersError} For a blockstore that `announcingBlockstore` did not make.
 * @throws {TypeError | RangeError} For a setting unknown or out of range, by the node's start.
 */
export function sweepingDHT(
  init: SweepingDHTInit = {},
): (components: KadDHTComponents) => SweepingDHT {
  const settings = settingsFrom(init)
  return (components) => {
    const dht = internalsOf(kadDHT(init)(components))
    const service = new ProvideService(dht, init, settings)
    answerForOwnKeys(dht, service)
    // kad-dht's content router calls these two, so `node.contentRouting` follows.
    return Object.assign(dht, {
      // biome-ignore lint/correctness/useYield: lookups are shared, so no query events are this call's
      async *provide(cid: CID, options?: RoutingOptions): AsyncGenerator<QueryEvent> {
        await service.provide(cid, options)
      },
      cancelReprovide: service.cancel.bind(service),
      provideMany: service.provideMany.bind(service),
      sweep: service,
      // Services start and stop together, and announcing needs the listeners and the connections.
      afterStart: () => service.begin(),
      beforeStop: () => service.end(),
    })
  }
}

/** Own keys stay out of kad-dht's store, since its reprovider would announce whatever is there. */
function answerForOwnKeys({ providers, components }: KadInternals, service: ProvideService): void {
  const self = components.peerId
  const stored = providers.getProviders.bind(providers)
  providers.getProviders = async (cid, options) => {
    const [peers, isHeld] = await Promise.all([stored(cid, options), service.holds(cid)])
    return isHeld ? [self, ...peers.filter((peer) => !peer.equals(self))] : peers
  }
}

import {
  type AbortOptions,
  InvalidParametersError,
  NotStartedError,
  setMaxListeners,
  TypedEventEmitter,
} from '@libp2p/interface'
import type { KadDHTInit } from '@libp2p/kad-dht'
import { type HashStatus, type Republisher, sweepTiming } from '@softstate/core'
import { withDeadline } from '@softstate/core/internal'
import { Key } from 'interface-datastore/key'
import { CID } from 'multiformats/cid'
import { raceSignal } from 'race-signal'
import { kademliaPosition } from '../../dht/keyspace.js'
import { MAX_KEY_BYTES } from '../../dht/messages.js'
import type { KadInternals } from '../../internals.js'
import { reachabilityOf } from '../../nat/reachability.js'
import { datastoreProgress } from '../../provider/datastore-progress.js'
import { DhtProvider } from '../../provider/dht-provider.js'
import type { BlockChange, BlockListener } from '../blockstore/announcing-blockstore.js'
import { Migration } from './migration.js'
import { mismatchWatch } from './mismatch.js'
import { nodeHoldings } from './node-holdings.js'
import { BulkWrite, ProvidedKeys } from './provided-keys.js'
import type { Settings } from './settings.js'
import type { Sweep, SweepEvents, SweepStatus } from './sweep-api.js'
import { telemetry } from './telemetry.js'

/** From one start of the node to its next stop. */
interface Run {
  provider: DhtProvider
  stopping: AbortController
}

/** What `sweepingDHT` adds to kad-dht: it stores what the user asks, and tells the provider. */
export class ProvideService extends TypedEventEmitter<SweepEvents> implements Sweep {
  readonly #dht: KadInternals
  readonly #settings: Settings
  readonly #prefix: string
  readonly #keys: ProvidedKeys
  readonly #migration: Migration
  readonly #holdings: ReturnType<typeof nodeHoldings>
  readonly #telemetry: ReturnType<typeof telemetry>
  readonly #unlessMismatched: ReturnType<typeof mismatchWatch>
  readonly #bulkWrites = new Set<BulkWrite>()
  readonly #blockListener: BlockListener = {
    onBlock: (hash, change) => this.#onBlock(hash, change),
    onFault: (error) => this.#telemetry.onEvent({ type: 'fault', source: 'origin', error }),
  }
  #run: Run | undefined

  constructor(dht: KadInternals, init: KadDHTInit, settings: Settings) {
    super()
    const { datastore, peerId } = dht.components
    const { datastorePrefix = '/dht' } = init
    this.#dht = dht
    this.#settings = settings
    this.#unlessMismatched = mismatchWatch(dht)
    this.#prefix = `/softstate${new Key(datastorePrefix)}`
    const keepsCancels = settings.blocks !== undefined
    this.#keys = new ProvidedKeys(datastore, { prefix: this.#prefix, keepsCancels })
    this.#migration = new Migration(datastore, this.#keys, { prefix: datastorePrefix, peerId })
    this.#holdings = nodeHoldings(this.#keys, this.#migration, settings.blocks)
    this.#telemetry = telemetry(dht.components, init, this, () => this.#run && this.status())
  }

  async begin(): Promise<void> {
    this.#run ??= this.#startRun()
    this.#settings.blocks?.listeners.add(this.#blockListener)
    await this.#keys.open()
  }

  async end(): Promise<void> {
    const run = this.#run
    this.#run = undefined
    this.#settings.blocks?.listeners.delete(this.#blockListener)
    run?.stopping.abort(new NotStartedError('The node stopped. What it stored stays queued.'))
    await Promise.all([run?.provider.stop(), this.#keys.settled()])
  }

  async provide(cid: CID, { signal }: AbortOptions = {}): Promise<void> {
    if (signal === undefined) {
      const timeoutMs = this.#settings.provideTimeoutMs
      const what = 'Waiting for a peer to accept the CID, which stays queued,'
      return this.#unlessMismatched((signal) =>
        withDeadline({ timeoutMs, what, signal }, (signal) => this.provide(cid, { signal })),
      )
    }
    const hash = keyOf(cid)
    const { provider, stopping } = this.#running()
    signal.throwIfAborted()
    // This goes on after an abort, since a key that is stored must also be scheduled.
    const announced = this.#keys
      .provide(hash)
      .then(() => provider.republisher.announce(hash, { signal }))
      .catch((error) => {
        stopping.signal.throwIfAborted()
        throw error
      })
    await raceSignal(announced, signal)
  }

  async provideMany(
    cids: Iterable<CID> | AsyncIterable<CID>,
    { signal }: AbortOptions = {},
  ): Promise<void> {
    const { provider, stopping } = this.#running()
    signal?.throwIfAborted()
    const bulk = new BulkWrite(this.#keys)
    this.#bulkWrites.add(bulk)
    try {
      const stored = raceSignal(raceSignal(bulk.run(cids, keyOf), stopping.signal), signal)
      await stored.finally(() => this.#bulkWrites.delete(bulk))
      const announce = (signal: AbortSignal): Promise<void> =>
        provider.republisher.announceAll(bulk.hashes, { signal })
      await (signal ? announce(signal) : this.#unlessMismatched(announce))
    } catch (error) {
      bulk.abandon()
      // What was stored stays queued. Keys whose write failed are not held, and drop out.
      this.#keys
        .settled()
        .then(() => this.#republisher?.addedAll(bulk.hashes))
        .catch(() => {})
      stopping.signal.throwIfAborted()
      throw error
    }
  }

  async cancel(cid: CID, { signal }: AbortOptions = {}): Promise<void> {
    const hash = multihashOf(cid)
    signal?.throwIfAborted()
    // Such a key was never taken on, and Helia cancels each block before it deletes it.
    if (hash.length > MAX_KEY_BYTES) return
    for (const { cancelled } of this.#bulkWrites) cancelled.add(hash)
    const evicted = this.#keys.cancel(hash).then(() => this.#republisher?.evicted(hash))
    await raceSignal(Promise.all([evicted, this.#migration.cancel(hash)]), signal)
  }

  /** For answering GET_PROVIDERS, where a fault must not hide the other providers. */
  holds(cid: CID): Promise<boolean> {
    return this.#holdings.holds(cid.multihash.bytes).catch((error) => {
      this.#telemetry.onEvent({ type: 'fault', source: 'coverage', error })
      return false
    })
  }

  status(): SweepStatus {
    const status = this.#running().provider.republisher.status()
    const reachability = reachabilityOf(this.#dht.components)?.status()
    if (reachability === undefined) return status
    return { ...status, findable: status.findable && reachability.reachable, reachability }
  }

  inspect(cid: CID): HashStatus | undefined {
    return this.#running().provider.republisher.inspect(keyOf(cid))
  }

  forecast(slices: number): number[] {
    return this.#running().provider.republisher.forecast(slices)
  }

  refresh(cid?: CID): void {
    this.#running().provider.republisher.refresh(cid && keyOf(cid))
  }

  audit(cid?: CID): void {
    this.#running().provider.republisher.audit(cid && keyOf(cid))
  }

  get #republisher(): Republisher | undefined {
    return this.#run?.provider.republisher
  }

  #running(): Run {
    if (this.#run === undefined) throw new NotStartedError('The node is not started')
    return this.#run
  }

  #startRun(): Run {
    const { protocol, components } = this.#dht
    const { networkName, provider: figures, timing } = this.#settings
    const provider = new DhtProvider(this.#dht, {
      ...figures,
      holdings: this.#holdings,
      timing: sweepTiming({ ...timing, position: kademliaPosition }),
      progress: (addresses) =>
        datastoreProgress(components.datastore, {
          scope: JSON.stringify([protocol, networkName, components.peerId, addresses]),
          prefix: `${this.#prefix}/progress`,
        }),
      ...this.#telemetry,
    })
    provider.start()
    const stopping = new AbortController()
    setMaxListeners(Infinity, stopping.signal)
    return { provider, stopping }
  }

  /** The block is safely stored, so a fault here is reported and not thrown. */
  async #onBlock(hash: Uint8Array, change: BlockChange): Promise<void> {
    if (hash.length > MAX_KEY_BYTES) return
    try {
      // A cancel ends with its block, or it would silence one that is put while the node is stopped.
      if (change !== 'choice' && (await this.#keys.isCancelled(hash))) {
        await this.#keys.clearCancel(hash)
      }
      if (!(await this.#holdings.holds(hash))) {
        if (change === 'put') return
        this.#republisher?.evicted(hash)
        // A provide or a put may have come while the answer was on its way.
        if (!(await this.#holdings.holds(hash))) return
      }
      this.#republisher?.added(hash)
    } catch (error) {
      this.#telemetry.onEvent({ type: 'fault', source: 'coverage', error })
      // The Republisher asks again until there is an answer, and sends nothing without one.
      this.#republisher?.added(hash)
    }
  }
}

function multihashOf(cid: CID): Uint8Array {
  const checked = CID.asCID(cid)
  if (checked === null) throw new InvalidParametersError('Expected a CID. For text, use CID.parse.')
  return checked.multihash.bytes
}

function keyOf(cid: CID): Uint8Array {
  const hash = multihashOf(cid)
  if (hash.length <= MAX_KEY_BYTES) return hash
  throw new InvalidParametersError(
    `No DHT server stores a multihash of over ${MAX_KEY_BYTES} bytes; this one has ${hash.length}`,
  )
}

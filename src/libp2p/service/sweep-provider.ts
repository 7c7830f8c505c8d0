import {
  type AbortOptions,
  InvalidParametersError,
  NotStartedError,
  TypedEventEmitter,
} from '@libp2p/interface'
import type { KadDHTInit } from '@libp2p/kad-dht'
import type { HashStatus, RepublisherStatus } from '@softstate/core'
import { Key } from 'interface-datastore/key'
import { CID } from 'multiformats/cid'
import { raceSignal } from 'race-signal'
import { withDeadline } from '../kademlia/deadline.js'
import type { KadInternals } from '../kademlia/internals.js'
import { MAX_KEY_BYTES } from '../kademlia/messages.js'
import { Announcer } from './announcer.js'
import type { BlockListener } from './announcing-blockstore.js'
import { BulkWrite } from './bulk-write.js'
import { Migration } from './migration.js'
import { NodeHoldings } from './node-holdings.js'
import { ProvidedKeys } from './provided-keys.js'
import { Reporter } from './reporter.js'
import type { Settings } from './settings.js'
import type { Sweep, SweepEvents } from './sweep.js'

/** Does the providing for one DHT service: records what the user asks, and has it announced. */
export class SweepProvider extends TypedEventEmitter<SweepEvents> implements Sweep {
  readonly #dht: KadInternals
  readonly #settings: Settings
  readonly #prefix: string
  readonly #keys: ProvidedKeys
  readonly #migration: Migration
  readonly #holdings: NodeHoldings
  readonly #reporter: Reporter
  readonly #bulkWrites = new Set<BulkWrite>()
  #announcer: Announcer | undefined

  constructor(dht: KadInternals, init: KadDHTInit, settings: Settings) {
    super()
    const { datastore, peerId } = dht.components
    const { datastorePrefix = '/dht' } = init
    this.#dht = dht
    this.#settings = settings
    this.#prefix = `/softstate${new Key(datastorePrefix)}`
    const keepsCancels = settings.blocks !== undefined
    this.#keys = new ProvidedKeys(datastore, { prefix: this.#prefix, keepsCancels })
    this.#migration = new Migration(datastore, this.#keys, { prefix: datastorePrefix, peerId })
    this.#holdings = new NodeHoldings(this.#keys, this.#migration, settings.blocks)
    this.#reporter = new Reporter(dht.components, init, this, () =>
      this.#announcer?.republisher.status(),
    )
  }

  async begin(): Promise<void> {
    this.#announcer ??= new Announcer(this.#dht, {
      settings: this.#settings,
      holdings: this.#holdings,
      progressPrefix: `${this.#prefix}/progress`,
      onEvent: (event) => this.#reporter.report(event),
      onAddresses: (addresses) => this.#reporter.addressesChanged(addresses),
    })
    this.#settings.blocks?.listeners.add(this.#onBlock)
    await this.#keys.open()
  }

  async end(): Promise<void> {
    const announcer = this.#announcer
    this.#announcer = undefined
    this.#settings.blocks?.listeners.delete(this.#onBlock)
    await Promise.all([announcer?.stop(), this.#keys.settled()])
  }

  async provide(cid: CID, { signal }: AbortOptions = {}): Promise<void> {
    if (signal === undefined) {
      const timeoutMs = this.#settings.provideTimeoutMs
      const what = 'Waiting for a peer to accept the CID, which stays queued,'
      return withDeadline({ timeoutMs, what }, (signal) => this.provide(cid, { signal }))
    }
    const hash = keyOf(cid)
    const announcer = this.#running()
    signal.throwIfAborted()
    // This goes on after an abort, since a key that is stored must also be scheduled.
    const announced = this.#keys
      .provide(hash)
      .then(() => announcer.outlasting((republisher) => republisher.announce(hash, { signal })))
    await raceSignal(announced, signal)
  }

  async provideMany(
    cids: Iterable<CID> | AsyncIterable<CID>,
    { signal }: AbortOptions = {},
  ): Promise<void> {
    const announcer = this.#running()
    signal?.throwIfAborted()
    const bulk = new BulkWrite(this.#keys)
    this.#bulkWrites.add(bulk)
    try {
      const stored = raceSignal(raceSignal(bulk.run(cids, keyOf), announcer.stopped), signal)
      await stored.finally(() => this.#bulkWrites.delete(bulk))
      await announcer.outlasting((republisher) => republisher.announceAll(bulk.hashes, { signal }))
    } catch (error) {
      bulk.abandon()
      // What was stored stays queued. Keys whose write failed are not held, and drop out.
      void this.#keys.settled().then(() => this.#announcer?.queue(bulk.hashes))
      throw error
    }
  }

  async cancel(cid: CID, { signal }: AbortOptions = {}): Promise<void> {
    const hash = multihashOf(cid)
    signal?.throwIfAborted()
    // Such a key was never taken on, and Helia cancels each block before it deletes it.
    if (hash.length > MAX_KEY_BYTES) return
    for (const { cancelled } of this.#bulkWrites) cancelled.add(hash)
    const evicted = this.#keys.cancel(hash).then(() => this.#announcer?.republisher.evicted(hash))
    await raceSignal(Promise.all([evicted, this.#migration.cancel(hash)]), signal)
  }

  /** For answering GET_PROVIDERS, where a fault must not hide the other providers. */
  holds(cid: CID): Promise<boolean> {
    return this.#holdings.holds(cid.multihash.bytes).catch((error) => {
      this.#reporter.report({ type: 'fault', source: 'coverage', error })
      return false
    })
  }

  status(): RepublisherStatus {
    return this.#running().republisher.status()
  }

  inspect(cid: CID): HashStatus | undefined {
    return this.#running().republisher.inspect(keyOf(cid))
  }

  forecast(slices: number): number[] {
    return this.#running().republisher.forecast(slices)
  }

  refresh(cid?: CID): void {
    this.#running().refresh(cid && keyOf(cid))
  }

  #running(): Announcer {
    if (this.#announcer === undefined) throw new NotStartedError('The node is not started')
    return this.#announcer
  }

  /** The block is safely stored, so a fault here is reported, and the next rescan makes up for it. */
  readonly #onBlock: BlockListener = async (hash, change) => {
    if (hash.length > MAX_KEY_BYTES) return
    try {
      // A cancel ends with its block, or it would silence one that is put while the node is stopped.
      if (change !== 'choice' && (await this.#keys.isCancelled(hash))) {
        await this.#keys.clearCancel(hash)
      }
      if (!(await this.#holdings.holds(hash))) {
        if (change === 'put') return
        this.#announcer?.republisher.evicted(hash)
        // A provide or a put may have come while the answer was on its way.
        if (!(await this.#holdings.holds(hash))) return
      }
      this.#announcer?.republisher.added(hash)
    } catch (error) {
      this.#reporter.report({ type: 'fault', source: 'coverage', error })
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

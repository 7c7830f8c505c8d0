import { setTimeout as sleep } from 'node:timers/promises'
import { GroupedWrites, KeySet } from '@softstate/core/internal'
import type { Datastore } from 'interface-datastore'
import { Key } from 'interface-datastore/key'
import { VersionedJson } from '../../../runtime/versioned-json.js'
import { HashKeys } from '../../provider/hash-keys.js'

const HEAD = new VersionedJson({ version: 1, parse: () => ({}) })
/** The key says it all, but not every datastore keeps an empty value. */
const PRESENT = Uint8Array.of(1)

interface Change {
  set: HashKeys
  hash: Uint8Array
  key: Key
  keep: boolean
}

/** What the user said about each multihash, in the datastore: provide it, or leave it alone. */
export class ProvidedKeys {
  readonly #datastore: Datastore
  readonly #headKey: Key
  readonly #provided: HashKeys
  readonly #cancelled: HashKeys
  /** Cancels are recorded only where a blockstore's snapshot could otherwise undo them. */
  readonly #keepsCancels: boolean
  /** Provided, and not asked about since. It spares each new key a read just after its write. */
  readonly #justWritten = new KeySet()
  #opened: Promise<void> | undefined
  readonly #writes = new GroupedWrites<Change>((changes) => this.#write(changes))

  constructor(datastore: Datastore, options: { prefix: string; keepsCancels: boolean }) {
    this.#datastore = datastore
    this.#headKey = new Key(`${options.prefix}/head`)
    this.#provided = new HashKeys(`${options.prefix}/provided`)
    this.#cancelled = new HashKeys(`${options.prefix}/cancelled`)
    this.#keepsCancels = options.keepsCancels
  }

  /** @throws {StoreVersionError | StoreDamagedError} Then so does every write. */
  open(): Promise<void> {
    this.#opened ??= this.#checkVersion().catch((error) => {
      this.#opened = undefined
      throw error
    })
    return this.#opened
  }

  /** Resolves when the changes asked for so far have been written, or have failed. */
  settled(): Promise<void> {
    return this.#writes.settled()
  }

  provide(hash: Uint8Array): Promise<void> {
    if (this.#keepsCancels) void this.clearCancel(hash)
    return this.#set(this.#provided, hash, true)
  }

  cancel(hash: Uint8Array): Promise<void> {
    if (this.#keepsCancels) void this.#set(this.#cancelled, hash, true)
    return this.#set(this.#provided, hash, false)
  }

  clearCancel(hash: Uint8Array): Promise<void> {
    return this.#set(this.#cancelled, hash, false)
  }

  isProvided(hash: Uint8Array): boolean | Promise<boolean> {
    return this.#justWritten.delete(hash) || this.#datastore.has(this.#provided.keyOf(hash))
  }

  isCancelled(hash: Uint8Array): boolean | Promise<boolean> {
    return this.#datastore.has(this.#cancelled.keyOf(hash))
  }

  list(which: 'provided' | 'cancelled', signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const set = which === 'provided' ? this.#provided : this.#cancelled
    return set.hashesOf(this.#datastore.queryKeys({ prefix: set.prefix }, { signal }))
  }

  async #checkVersion(): Promise<void> {
    if (await HEAD.get(this.#datastore, this.#headKey)) return
    await HEAD.put(this.#datastore, this.#headKey, {})
  }

  #set(set: HashKeys, hash: Uint8Array, keep: boolean): Promise<void> {
    return this.#writes.add({ set, hash, key: set.keyOf(hash), keep })
  }

  async #write(asked: Change[]): Promise<void> {
    // The last word on each key counts, and a batch may apply its puts before its deletes.
    const changes = [...new Map(asked.map((change) => [`${change.key}`, change])).values()]
    await this.open()
    const batch = this.#datastore.batch()
    for (const { key, keep } of changes) {
      if (keep) batch.put(key, PRESENT)
      else batch.delete(key)
    }
    await batch.commit()
    for (const { set, hash, keep } of changes) {
      if (set === this.#provided) this.#justWritten[keep ? 'add' : 'delete'](hash)
    }
  }
}

const KEYS_PER_WRITE = 1_000

/** Stores the keys of one `provideMany`, as fast as the datastore takes them. */
export class BulkWrite {
  /** Those handed to the datastore so far. */
  readonly hashes: Uint8Array[] = []
  /** Cancelled since the call, and so later than it, even if the list has yet to come to them. */
  readonly cancelled = new KeySet()
  readonly #keys: ProvidedKeys
  #isAbandoned = false

  constructor(keys: ProvidedKeys) {
    this.#keys = keys
  }

  async run<Item>(
    items: Iterable<Item> | AsyncIterable<Item>,
    hashOf: (item: Item) => Uint8Array,
  ): Promise<void> {
    let previous: Promise<void> | undefined
    let latest: Promise<void> | undefined
    for await (const item of items) {
      if (this.#isAbandoned) return
      const hash = hashOf(item)
      if (this.cancelled.size > 0 && this.cancelled.has(hash)) continue
      const write = this.#keys.provide(hash)
      const count = this.hashes.push(hash)
      if (write !== latest) {
        // `previous` has ended, so this only notices a failure. `latest` is under way, and to wait
        // for it would leave the new write with one key.
        await previous
        previous = latest
        latest = write
      }
      // The timer lets the event loop turn, which a datastore in memory would not.
      if (count % KEYS_PER_WRITE === 0) await Promise.all([write, sleep()])
    }
    await Promise.all([previous, latest])
  }

  /** No further key is written. */
  abandon(): void {
    this.#isAbandoned = true
  }
}

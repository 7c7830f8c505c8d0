import { KeySet } from '@softstate/core/internal'
import type { Datastore } from 'interface-datastore'
import { Key } from 'interface-datastore/key'
import { HashFolder } from '../hash-folder.js'
import { encodeJson, readVersioned } from '../versioned-json.js'

const VERSION = 1
/** The key says it all, but not every datastore keeps an empty value. */
const PRESENT = Uint8Array.of(1)

interface Change {
  folder: HashFolder
  hash: Uint8Array
  key: Key
  keep: boolean
}

/** What the user said about each multihash, in the datastore: provide it, or leave it alone. */
export class ProvidedKeys {
  readonly #datastore: Datastore
  readonly #headKey: Key
  readonly #provided: HashFolder
  readonly #cancelled: HashFolder
  /** Cancels are recorded only where a blockstore's snapshot could otherwise undo them. */
  readonly #keepsCancels: boolean
  /** Provided, and not asked about since. It spares each new key a read just after its write. */
  readonly #justWritten = new KeySet()
  #opened: Promise<void> | undefined
  /** Changes that wait for the write under way. They go out together, and the last word counts. */
  #next: { changes: Map<string, Change>; written: Promise<void> } | undefined
  #lastWrite: Promise<unknown> = Promise.resolve()

  constructor(datastore: Datastore, options: { prefix: string; keepsCancels: boolean }) {
    this.#datastore = datastore
    this.#headKey = new Key(`${options.prefix}/head`)
    this.#provided = new HashFolder(`${options.prefix}/provided`)
    this.#cancelled = new HashFolder(`${options.prefix}/cancelled`)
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
  async settled(): Promise<void> {
    await this.#lastWrite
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

  provided(signal: AbortSignal): AsyncGenerator<Uint8Array> {
    return this.#list(this.#provided, signal)
  }

  cancelled(signal: AbortSignal): AsyncGenerator<Uint8Array> {
    return this.#list(this.#cancelled, signal)
  }

  #list(folder: HashFolder, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    return folder.hashesOf(this.#datastore.queryKeys({ prefix: folder.prefix }, { signal }))
  }

  async #checkVersion(): Promise<void> {
    const format = { version: VERSION, isValid: () => true }
    if ((await readVersioned(this.#datastore, this.#headKey, format)) !== undefined) return
    await this.#datastore.put(this.#headKey, encodeJson({ version: VERSION }))
  }

  #set(folder: HashFolder, hash: Uint8Array, keep: boolean): Promise<void> {
    if (this.#next === undefined) {
      const changes = new Map<string, Change>()
      const written = this.#lastWrite.then(() => {
        this.#next = undefined
        return this.#write([...changes.values()])
      })
      this.#next = { changes, written }
      this.#lastWrite = written.catch(() => {})
    }
    const key = folder.keyOf(hash)
    this.#next.changes.set(key.toString(), { folder, hash, key, keep })
    return this.#next.written
  }

  async #write(changes: Change[]): Promise<void> {
    await this.open()
    const batch = this.#datastore.batch()
    for (const { key, keep } of changes) {
      if (keep) batch.put(key, PRESENT)
      else batch.delete(key)
    }
    await batch.commit()
    for (const { folder, hash, keep } of changes) {
      if (folder === this.#provided) this.#justWritten[keep ? 'add' : 'delete'](hash)
    }
  }
}

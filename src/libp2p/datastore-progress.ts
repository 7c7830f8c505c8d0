import type { ContentHash, Cursor, ProgressStore, ProgressUpdate } from '@softstate/core'
import { withDefaults } from '@softstate/core/internal'
import type { Datastore } from 'interface-datastore'
import { Key } from 'interface-datastore/key'
import { HashFolder } from './hash-folder.js'
import { encodeJson, readVersioned } from './versioned-json.js'

const VERSION = 1
const EPOCH = /^\d+-\d+$/
/** Small enough that building one batch does not hold up the event loop. */
const WRITES_PER_BATCH = 2_000

export interface DatastoreProgressOptions {
  /** Names the network and the node's addresses. Progress saved under another does not count. */
  scope: string
  /** Where in the datastore it lives. Default: `/softstate/progress`. */
  prefix?: string
}

interface Head {
  version: number
  scope: string
  /** Drawn for each fresh start. Only marks that hold it count, so old ones need no wiping. */
  epoch: string
  cursor: Cursor
}

/**
 * Keeps a `Republisher`'s progress in a datastore. If what is there is damaged or has a newer
 * version, every method rejects (`StoreDamagedError`, `StoreVersionError`) and nothing is written.
 *
 * @example datastoreProgress(datastore, { scope: `${protocol} ${addresses.join(' ')}` })
 * @throws {TypeError} Without a scope.
 */
export function datastoreProgress(
  datastore: Datastore,
  options: DatastoreProgressOptions,
): ProgressStore {
  const { scope, prefix } = withDefaults({ scope: '', prefix: '/softstate/progress' }, options)
  if (typeof scope !== 'string' || scope === '') {
    throw new TypeError('scope must be a string that names the network and the addresses')
  }
  return new DatastoreProgress(datastore, scope, prefix)
}

class DatastoreProgress implements ProgressStore {
  readonly #datastore: Datastore
  readonly #scope: string
  readonly #headKey: Key
  readonly #marks: HashFolder

  constructor(datastore: Datastore, scope: string, prefix: string) {
    this.#datastore = datastore
    this.#scope = scope
    this.#headKey = new Key(`${prefix}/head`)
    this.#marks = new HashFolder(`${prefix}/accepted`)
  }

  async cursor(): Promise<Cursor | undefined> {
    return (await this.#head())?.cursor
  }

  async *accepted(): AsyncGenerator<ContentHash> {
    const head = await this.#head()
    if (head !== undefined) yield* this.#marks.hashesOf(this.#marksOf(head.epoch))
  }

  async save({ cursor, accepted, forgotten }: ProgressUpdate): Promise<void> {
    const head = await this.#head()
    // A node that starts before it has all its addresses must not lose its progress to that moment.
    if (head === undefined && accepted.length === 0) return
    const epoch = head?.epoch ?? crypto.getRandomValues(new Uint32Array(2)).join('-')
    const mark = new TextEncoder().encode(epoch)
    await this.#write(forgotten, undefined)
    await this.#write(accepted, mark)
    const { position, atMs } = cursor
    const next: Head = { version: VERSION, scope: this.#scope, epoch, cursor: { position, atMs } }
    await this.#datastore.put(this.#headKey, encodeJson(next))
  }

  async #head(): Promise<Head | undefined> {
    const head = await readVersioned<Head>(this.#datastore, this.#headKey, {
      version: VERSION,
      isValid,
    })
    return head?.scope === this.#scope ? head : undefined
  }

  /** Lists the marks of `epoch`, and deletes those that earlier ones left behind. */
  async *#marksOf(epoch: string): AsyncGenerator<Key> {
    const text = new TextDecoder()
    for await (const { key, value } of this.#datastore.query({ prefix: this.#marks.prefix })) {
      const found = text.decode(value)
      if (found === epoch) yield key
      else if (EPOCH.test(found)) await this.#datastore.delete(key)
    }
  }

  async #write(hashes: readonly ContentHash[], mark: Uint8Array | undefined): Promise<void> {
    for (let start = 0; start < hashes.length; start += WRITES_PER_BATCH) {
      const batch = this.#datastore.batch()
      for (const hash of hashes.slice(start, start + WRITES_PER_BATCH)) {
        if (mark === undefined) batch.delete(this.#marks.keyOf(hash))
        else batch.put(this.#marks.keyOf(hash), mark)
      }
      await batch.commit()
    }
  }
}

function isValid({ scope, epoch, cursor }: Partial<Head>): boolean {
  return (
    typeof scope === 'string' &&
    typeof epoch === 'string' &&
    EPOCH.test(epoch) &&
    Number.isFinite(cursor?.atMs) &&
    typeof cursor?.position === 'number' &&
    cursor.position >= 0 &&
    cursor.position < 1
  )
}

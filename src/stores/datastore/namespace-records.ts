import { StoreFailedError } from '@softstate/core'
import { type Datastore, Key } from 'interface-datastore'

interface MaybeLevelDatastore {
  db?: {
    supports?: { getSync?: boolean }
    getSync(key: string): Uint8Array | undefined
    compactRange?(start: string, end: string): Promise<void>
  }
}

/** One namespace's records, by name, with the datastore's errors put into the Inbox's terms. */
export class NamespaceRecords {
  /** Set when no further write would be safe. */
  failure: Error | undefined
  readonly prefix: string
  readonly #datastore: Datastore
  readonly #level: MaybeLevelDatastore['db']

  constructor(datastore: Datastore, encodedNamespace: string) {
    this.prefix = `/softstate/inbox/${encodedNamespace}/`
    this.#datastore = datastore
    this.#level = (datastore as MaybeLevelDatastore).db
  }

  async names(): Promise<string[]> {
    const names: string[] = []
    try {
      for await (const key of this.#datastore.queryKeys({ prefix: this.prefix })) {
        names.push(key.toString().slice(this.prefix.length))
      }
    } catch (error) {
      throw readFailure(error)
    }
    return names
  }

  async get(name: string): Promise<Uint8Array | undefined> {
    try {
      return await this.#datastore.get(this.#key(name))
    } catch (error) {
      if ((error as Error).name === 'NotFoundError') return undefined
      throw readFailure(error)
    }
  }

  /** For a record that LevelDB has in memory, where the thread pool would cost more than the read. */
  getOftenRead(name: string): Uint8Array | undefined | Promise<Uint8Array | undefined> {
    if (!this.#level?.supports?.getSync) return this.get(name)
    try {
      return this.#level.getSync(this.prefix + name)
    } catch (error) {
      throw readFailure(error)
    }
  }

  put(name: string, bytes: Uint8Array): Promise<void> {
    return this.#write(() => this.#datastore.put(this.#key(name), bytes))
  }

  deleteAll(names: string[]): Promise<void> {
    const batch = this.#datastore.batch()
    for (const name of names) batch.delete(this.#key(name))
    return this.#write(() => batch.commit())
  }

  /**
   * LevelDB compacts in key order, so with keys that only rise it never returns to the deleted
   * ones, and their space is never freed. Asked to, it does that in the background.
   */
  reclaim(first: string, last: string): void {
    // A failure costs only space, and the range is asked for again when its ids have gone.
    this.#level?.compactRange?.(this.prefix + first, this.prefix + last).catch(() => {})
  }

  async #write(write: () => unknown): Promise<void> {
    try {
      await write()
    } catch (error) {
      // By name, since the datastore may come from another copy of this package.
      const name = (error as Error | undefined)?.name
      const isDescribed = name === 'StoreFailedError' || name === 'StoreDamagedError'
      const failure = isDescribed
        ? (error as Error)
        : new StoreFailedError('Cannot write to the store', error)
      // LevelDB would take more writes after a torn one, and drop them all at its next start.
      if (name === 'StoreDamagedError' || failure.message.includes('IO error'))
        this.failure = failure
      throw failure
    }
  }

  #key(name: string): Key {
    return new Key(this.prefix + name, false)
  }
}

function readFailure(cause: unknown): Error {
  return new StoreFailedError('Cannot read the store', cause)
}

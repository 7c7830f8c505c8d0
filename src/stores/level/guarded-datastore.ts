import { StoreFailedError } from '@softstate/core/internal'
import { LevelDatastore } from 'datastore-level'
import type { Batch, Key } from 'interface-datastore'

type WriteOptions = { signal?: AbortSignal }

/** Node's Level has this method. Its type, shared with the browser's, leaves it out. */
type Compacting = { compactRange(start: string, end: string): Promise<void> }

/**
 * LevelDB goes on appending after a write that a full disk cut short, and at the next start drops
 * all that follows the torn record. So after one I/O error this refuses every write.
 */
export class GuardedLevelDatastore extends LevelDatastore {
  #failure: Error | undefined

  override put(key: Key, value: Uint8Array, options?: WriteOptions): Promise<Key> {
    return this.#guard(() => super.put(key, value, options))
  }

  override delete(key: Key, options?: WriteOptions): Promise<void> {
    return this.#guard(() => super.delete(key, options))
  }

  override batch(): Batch {
    const batch = super.batch()
    return { ...batch, commit: (options) => this.#guard(async () => batch.commit(options)) }
  }

  /** Moves the log into a table, which is synced to the disk and cannot be cut short unnoticed. */
  override async close(): Promise<void> {
    if (this.db.status === 'open') await (this.db as unknown as Compacting).compactRange('\0', '\0')
    await super.close()
  }

  async #guard<Result>(write: () => Promise<Result>): Promise<Result> {
    if (this.#failure) throw this.#failure
    try {
      return await write()
    } catch (error) {
      const reason = /IO error: .*/s.exec(String(error))?.[0]
      if (reason === undefined) throw error
      this.#failure = new StoreFailedError('The store takes no writes until it is reopened', reason)
      throw this.#failure
    }
  }
}

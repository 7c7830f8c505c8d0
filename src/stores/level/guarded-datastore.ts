import { statSync } from 'node:fs'
import { readdir, rm, stat, statfs, writeFile } from 'node:fs/promises'
import { resolve } from 'node:path'
import { StoreDamagedError, StoreFailedError } from '@softstate/core'
import { LevelDatastore } from 'datastore-level'
import type { Batch, Key } from 'interface-datastore'

const SPARE_BYTES = 1024 * 1024

type WriteOptions = { signal?: AbortSignal }

/** Node's Level has this method. Its type, shared with the browser's, leaves it out. */
type Compacting = { compactRange(start: string, end: string): Promise<void> }

/**
 * LevelDB goes on appending after a write that a full disk cut short, and at the next start drops
 * all that follows the torn record. So after one I/O error this refuses every write. LevelDB also
 * goes on writing to files that were deleted, so each write is followed by a look at the folder.
 */
export class GuardedLevelDatastore extends LevelDatastore {
  #failure: Error | undefined
  #isLost: (() => boolean) | undefined

  constructor(folder: string, sync: boolean) {
    super(folder, { compression: false })
    this.db.once('open', () => (this.#isLost = watchLock(folder)))
    if (!sync) return
    // `LevelDatastore` passes no options to its writes, so they are added beneath it.
    const { db } = this
    const [put, del, batch] = [db.put.bind(db), db.del.bind(db), db.batch.bind(db)]
    Object.assign(db, {
      put: (key: string, value: Uint8Array, options = {}) => put(key, value, { ...options, sync }),
      del: (key: string, options = {}) => del(key, { ...options, sync }),
      batch: (operations?: [], options = {}) =>
        operations ? batch(operations, { ...options, sync }) : batch(),
    })
  }

  override put(key: Key, value: Uint8Array, options?: WriteOptions): Promise<Key> {
    return this.guard(() => super.put(key, value, options))
  }

  override delete(key: Key, options?: WriteOptions): Promise<void> {
    return this.guard(() => super.delete(key, options))
  }

  override batch(): Batch {
    const batch = super.batch()
    return { ...batch, commit: (options) => this.guard(async () => batch.commit(options)) }
  }

  /** Moves the log into a table, which is synced to the disk and cannot be cut short unnoticed. */
  override async close(): Promise<void> {
    if (this.db.status !== 'open') return super.close()
    const loss = this.findLoss()
    this.#isLost = undefined
    if (!loss) await (this.db as unknown as Compacting).compactRange('\0', '\0')
    await super.close()
    if (loss) throw loss
  }

  /**
   * Takes writes again after an I/O error, if the disk does. Opening drops the torn record, and writes
   * the logs to a table. If that failed, nothing could be read either, so the room is tried out first.
   */
  async reopenIfFailed(): Promise<void> {
    if (!(this.#failure instanceof StoreFailedError) || this.findLoss()) return
    await requireRoomForLogs(this.db.location)
    await this.db.close()
    await this.db.open()
    this.#failure = undefined
  }

  /** Any write that goes straight to `db` must run in here. */
  async guard<Result>(write: () => Promise<Result>): Promise<Result> {
    if (this.#failure) throw this.#failure
    const result = await write().catch((error) => {
      const reason = /IO error: .*/s.exec(String(error))?.[0]
      if (reason === undefined) throw error
      this.#failure =
        this.findLoss() ??
        new StoreFailedError('The store takes no writes until it is reopened', reason)
      throw this.#failure
    })
    const loss = this.findLoss()
    if (loss === undefined) return result
    this.#failure = loss
    throw loss
  }

  findLoss(): Error | undefined {
    if (!this.#isLost?.()) return undefined
    return new StoreDamagedError(
      `The store in ${this.db.location} was deleted or moved while it was open`,
    )
  }
}

/** A quota does not show in the free space, so a file of that size is written too. */
async function requireRoomForLogs(folder: string): Promise<void> {
  let bytes = SPARE_BYTES
  for (const name of await readdir(folder)) {
    if (name.endsWith('.log')) bytes += (await stat(resolve(folder, name))).size
  }
  const { blocks, bavail, bsize } = await statfs(folder)
  if (blocks > 0 && bavail * bsize < bytes) throw new Error(`The disk of ${folder} is full`)
  const probe = resolve(folder, 'room-probe')
  await writeFile(probe, Buffer.alloc(bytes)).finally(() => rm(probe, { force: true }))
}

/**
 * Gives a check of whether the folder of an open LevelDB has been deleted or replaced since. Its lock
 * file stays open, so no other gets that inode. The check is synchronous, since a trip to the thread
 * pool costs many times the call.
 */
function watchLock(folder: string): () => boolean {
  const path = resolve(folder, 'LOCK')
  const inode = (): bigint | undefined =>
    statSync(path, { bigint: true, throwIfNoEntry: false })?.ino
  const held = inode()
  return () => {
    try {
      return inode() !== held
    } catch (error) {
      // A passing fault of the disk is no deletion.
      return (error as NodeJS.ErrnoException).code === 'ENOTDIR'
    }
  }
}

import { mkdir } from 'node:fs/promises'
import { LevelDatastore } from 'datastore-level'
import { StoreDamagedError, StoreFailedError, StoreInUseError } from '../errors.js'
import { checkLevelFiles } from './check-files.js'
import { GuardedLevelDatastore } from './guarded-datastore.js'

/**
 * Opens a LevelDB in `folder`, which is made if need be, readable by its owner alone. Unlike a
 * bare `LevelDatastore`, it reports damaged files instead of dropping what they held, and loses no
 * acknowledged write after a full disk. Close it when you are done.
 *
 * @example
 * const datastore = await openLevelDatastore('./seen')
 * const inbox = await Inbox.open({ store: datastoreStore(datastore) })
 *
 * @throws An error named `StoreInUseError`, `StoreDamagedError` or `StoreFailedError`.
 */
export async function openLevelDatastore(folder: string): Promise<LevelDatastore> {
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 })
    await checkLevelFiles(folder)
  } catch (error) {
    // Files that another process is writing can look damaged, or vanish.
    if (await isLocked(folder)) throw inUse(folder)
    if (error instanceof StoreDamagedError) throw error
    throw new StoreFailedError(`Cannot open the store in ${folder}`, error)
  }
  const datastore = new GuardedLevelDatastore(folder, { compression: false })
  const failure = await tryToOpen(datastore)
  if (failure === undefined) return datastore
  if (failure.code === 'LEVEL_LOCKED') throw inUse(folder)
  throw new StoreFailedError(`Cannot open the store in ${folder}`, failure)
}

function inUse(folder: string): Error {
  return new StoreInUseError(`The store in ${folder} is in use by another process`)
}

/** LevelDB takes its lock first; these options then make it give up before it reads any data. */
async function isLocked(folder: string): Promise<boolean> {
  const probe = new LevelDatastore(folder, { createIfMissing: false, errorIfExists: true })
  return (await tryToOpen(probe))?.code === 'LEVEL_LOCKED'
}

/** Returns the cause of a failure, which `datastore.open()` would drop. */
async function tryToOpen(datastore: LevelDatastore): Promise<NodeJS.ErrnoException | undefined> {
  try {
    await datastore.db.open()
    return undefined
  } catch (error) {
    return ((error as Error).cause ?? error) as Error
  }
}

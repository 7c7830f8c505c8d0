import { mkdir, open, realpath } from 'node:fs/promises'
import { dirname, resolve } from 'node:path'
import { StoreDamagedError, StoreFailedError, StoreInUseError } from '@softstate/core'
import { refuseUnknown } from '@softstate/core/internal'
import { LevelDatastore } from 'datastore-level'
import { checkLevelFiles } from './check-files.js'
import { GuardedLevelDatastore } from './guarded-datastore.js'

/**
 * LevelDB must not be asked for a folder that this process holds. Under the same name it refuses, but
 * gives up its lock as it does; under another name it lets both write.
 */
const heldPaths = new Set<string>()

export interface LevelOptions {
  /** A write ends only when it is on the disk, so that it survives a power cut. Default: false. */
  sync?: boolean
  /** Ends the check of the files. */
  signal?: AbortSignal
}

/**
 * Opens a LevelDB in `folder`, which is made if need be, readable by its owner alone. Unlike a
 * bare `LevelDatastore`, it reports damaged files instead of dropping what they held, and loses no
 * acknowledged write after a full disk. If the folder is deleted, writes and `close` reject.
 *
 * @example
 * const datastore = await openLevelDatastore('./seen')
 * const inbox = await Inbox.open({ store: datastoreStore(datastore) })
 *
 * @throws An error named `StoreInUseError`, `StoreDamagedError` or `StoreFailedError`.
 * @throws The signal's reason, if it aborts while the files are being checked.
 */
export async function openLevelDatastore(
  folder: string,
  options: LevelOptions = {},
): Promise<LevelDatastore> {
  const { sync = false, signal, ...unknown } = options
  refuseUnknown(unknown)
  if (typeof sync !== 'boolean') throw new TypeError('sync must be a boolean')
  const path = await makeFolder(folder, sync)
  if (heldPaths.has(path)) {
    throw new StoreInUseError(`The store in ${folder} is already open in this process`)
  }
  heldPaths.add(path)
  try {
    const datastore = await checkAndOpen(folder, sync, signal)
    datastore.db.on('closed', () => heldPaths.delete(path))
    datastore.db.on('open', () => heldPaths.add(path))
    return datastore
  } catch (error) {
    heldPaths.delete(path)
    throw error
  }
}

/** Returns its real path. */
async function makeFolder(folder: string, sync: boolean): Promise<string> {
  try {
    const firstMade = await mkdir(folder, { recursive: true, mode: 0o700 })
    if (sync && firstMade) await syncParents(resolve(folder), resolve(firstMade))
    return await realpath(folder)
  } catch (error) {
    throw cannotOpen(folder, error)
  }
}

/** A new folder's name is part of its parent. Windows cannot sync a folder. */
async function syncParents(folder: string, firstMade: string): Promise<void> {
  if (process.platform === 'win32') return
  const parent = await open(dirname(folder))
  await parent.sync().finally(() => parent.close())
  if (folder.length > firstMade.length) await syncParents(dirname(folder), firstMade)
}

async function checkAndOpen(
  folder: string,
  sync: boolean,
  signal?: AbortSignal,
): Promise<LevelDatastore> {
  try {
    await checkLevelFiles(folder, signal)
  } catch (error) {
    signal?.throwIfAborted()
    // Files that another process is writing can look damaged, or vanish.
    if (await isLocked(folder)) throw inUse(folder)
    throw error instanceof StoreDamagedError ? error : cannotOpen(folder, error)
  }
  const datastore = new GuardedLevelDatastore(folder, sync)
  const failure = await tryToOpen(datastore)
  if (failure) throw failure.code === 'LEVEL_LOCKED' ? inUse(folder) : cannotOpen(folder, failure)
  return datastore
}

function cannotOpen(folder: string, cause: unknown): Error {
  return new StoreFailedError(`Cannot open the store in ${folder}`, cause)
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
function tryToOpen(datastore: LevelDatastore): Promise<NodeJS.ErrnoException | undefined> {
  return datastore.db.open().catch((error) => error.cause ?? error)
}

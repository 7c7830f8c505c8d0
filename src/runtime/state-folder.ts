import type { Datastore } from 'interface-datastore'
import { type GuardedLevelDatastore, watchLock } from '../stores/level/guarded-datastore.js'
import { openStateDatastore } from '../stores/state-datastore.js'

const CHECK_INTERVAL_MS = 1_000

interface Owner {
  defer(step: () => unknown): void
  fail(error: unknown): void
}

/**
 * Locks a state folder until its owner ends, and gives its datastore. The owner fails if the folder
 * is deleted or replaced, also while nothing is being written: a restart would otherwise be the
 * first to show that the identity and the handled versions are gone. After a full disk, the
 * datastore takes writes again once there is room.
 */
export async function holdStateFolder(folder: string, owner: Owner): Promise<Datastore> {
  const datastore = (await openStateDatastore(folder)) as GuardedLevelDatastore
  owner.defer(() => datastore.close())
  const isLost = watchLock(datastore.db.location)
  const check = (): void => {
    if (!isLost()) return
    owner.fail(new Error(`The state folder ${folder} was deleted or replaced while it was in use`))
  }
  let reopening: Promise<void> | undefined
  const timer = setInterval(() => {
    check()
    reopening ??= datastore
      .reopenIfFailed()
      // Whoever writes is told of the failure, and the next check tries again.
      .catch(() => {})
      .finally(() => (reopening = undefined))
  }, CHECK_INTERVAL_MS)
  owner.defer(async () => {
    clearInterval(timer)
    await reopening
    check()
  })
  return datastore
}

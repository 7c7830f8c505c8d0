import type { Datastore } from 'interface-datastore'
import type { GuardedLevelDatastore } from '../stores/level/guarded-datastore.js'
import { openStateDatastore } from '../stores/state-datastore.js'
import type { Lifetime } from './lifetime.js'
import { Loop } from './loop.js'

const CHECK_INTERVAL_MS = 1_000

type Owner = Pick<Lifetime, 'defer' | 'fail'>

/**
 * Locks a state folder until its owner ends, and gives its datastore. The owner fails if the folder
 * is deleted or replaced, also while nothing is being written: a restart would otherwise be the
 * first to show that the identity and the handled versions are gone. After a full disk, the
 * datastore takes writes again once there is room.
 */
export async function holdStateFolder(folder: string, owner: Owner): Promise<Datastore> {
  const datastore = (await openStateDatastore(folder)) as GuardedLevelDatastore
  owner.defer(() => datastore.close())
  const check = (): void => {
    if (!datastore.findLoss()) return
    owner.fail(new Error(`The state folder ${folder} was deleted or replaced while it was in use`))
  }
  const closing = new AbortController()
  const checks = new Loop({ signal: closing.signal, firstDelayMs: CHECK_INTERVAL_MS }, async () => {
    check()
    // Whoever writes is told of the failure, and the next check tries again.
    await datastore.reopenIfFailed().catch(() => {})
    return CHECK_INTERVAL_MS
  })
  owner.defer(async () => {
    closing.abort()
    await checks.done
    check()
  })
  return datastore
}

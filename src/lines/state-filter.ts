import { Inbox } from '@softstate/core'
import { Key } from 'interface-datastore'
import type { Cleanups } from '../common/cleanups.js'
import { datastoreStore } from '../stores/datastore/index.js'
import { openStateDatastore } from '../stores/state-datastore.js'
import type { Filter, Limits } from './filter.js'
import { passThrough } from './inbox-pass.js'
import { KEYS_RECORD, recordingFirst, requireSameKeys } from './keys-record.js'
import { outOfRoom } from './memory-limit.js'

const RECORD_KEY = new Key('/softstate/dedupe/settings')

export async function stateFilter(
  folder: string,
  keys: string[],
  limits: Limits,
  cleanups: Cleanups,
): Promise<Filter> {
  const datastore = await openStateDatastore(folder)
  cleanups.defer(() => datastore.close())
  const place = `The state folder ${folder}`
  const recorded = await KEYS_RECORD.get(datastore, RECORD_KEY, place)
  if (recorded) requireSameKeys(place, recorded, keys)

  const max = limits.max ?? recorded?.max
  const inbox = await Inbox.open({
    maxTrackedMessages: max === Infinity ? null : max,
    retentionMs: limits.retentionMs,
    maxMemoryBytes: limits.maxMemoryBytes,
    defaults: { retentionMs: Infinity },
    store: datastoreStore(datastore, { namespace: 'dedupe' }),
  })
  cleanups.defer(() => inbox.close())
  const record = (): Promise<void> => KEYS_RECORD.put(datastore, RECORD_KEY, { keys })
  // The Inbox has the cap now, and the old record must not overrule it in a later run.
  if (recorded?.max !== undefined) await record()

  const cap = inbox.settings.maxTrackedMessages ?? undefined
  const pass = recorded ? passThrough(inbox) : recordingFirst(record, passThrough(inbox))
  return {
    pass: (...args) =>
      pass(...args).catch((error) => {
        if (error.name !== 'InboxFullError') throw error
        throw outOfRoom(inbox.stats().totalTracked, limits.maxMemoryBytes)
      }),
    exceededCap: () => (inbox.evictedLive > 0 ? cap : undefined),
  }
}

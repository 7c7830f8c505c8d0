import { Inbox } from '@softstate/core'
import { type Datastore, Key } from 'interface-datastore'
import { raceSignal } from 'race-signal'
import type { Cleanups } from '../runtime/cleanups.js'
import { datastoreStore } from '../stores/datastore/index.js'
import { SegmentStore } from '../stores/datastore/segment-store.js'
import { openStateDatastore } from '../stores/state-datastore.js'
import { outOfRoom } from './errors.js'
import type { Filter } from './filter.js'
import { passThrough } from './inbox-pass.js'
import { KEYS_RECORD, recordingFirst, requireSameKeys } from './keys-record.js'
import { lastingState, type StoringOptions } from './lasting-state.js'

const RECORD_KEY = new Key('/softstate/dedupe/settings')
const NAMESPACE = 'dedupe'

type StateOptions = StoringOptions & { folder: string; keys: string[] }

export async function stateFilter(options: StateOptions, cleanups: Cleanups): Promise<Filter> {
  const { folder, keys, signal } = options
  const datastore = await openStateDatastore(folder, signal)
  cleanups.defer(() => datastore.close())
  const place = `The state folder ${folder}`
  const recorded = await KEYS_RECORD.get(datastore, RECORD_KEY, place)
  if (recorded) requireSameKeys(place, recorded, keys)

  const limits = { ...options.limits, max: options.limits.max ?? recorded?.max }
  const storing = { ...options, limits }
  const segments = new SegmentStore(datastore, NAMESPACE)
  const stored = await segments.readSettings()
  const max = limits.max ?? stored?.maxTrackedMessages ?? Infinity
  const retentionMs = limits.retentionMs ?? stored?.retentionMs ?? Infinity
  const isLasting = max === Infinity && retentionMs === Infinity
  // Both ways keep one format, so a folder can change between them.
  const filter =
    (isLasting && (await lastingState(segments, storing, cleanups))) ||
    (await inboxFilter(datastore, storing, cleanups))
  const record = (): Promise<void> => KEYS_RECORD.put(datastore, RECORD_KEY, { keys })
  // The cap is stored with the ids now, and the old record must not overrule it in a later run.
  if (recorded?.max !== undefined) await record()
  return recorded ? filter : { ...filter, pass: recordingFirst(record, filter.pass) }
}

async function inboxFilter(
  datastore: Datastore,
  { limits: { max, retentionMs, maxMemoryBytes }, signal }: StateOptions,
  cleanups: Cleanups,
): Promise<Filter> {
  const opening = Inbox.open({
    maxTrackedMessages: max === Infinity ? null : max,
    retentionMs,
    maxMemoryBytes,
    defaults: { retentionMs: Infinity },
    store: datastoreStore(datastore, { namespace: NAMESPACE }),
  })
  // After a signal the datastore is closed, which fails the next read and so ends the loading.
  const inbox = await raceSignal(opening, signal)
  cleanups.defer(() => inbox.close())
  const cap = inbox.settings.maxTrackedMessages ?? undefined
  const pass = passThrough(inbox)
  return {
    pass: (...args) =>
      pass(...args).catch((error) => {
        if (error.name !== 'InboxFullError') throw error
        throw outOfRoom(inbox.stats().totalTracked ?? 0, maxMemoryBytes)
      }),
    exceededCap: () => (inbox.evictedLive > 0 ? cap : undefined),
  }
}

import type { SeenStore } from '@softstate/core'
import { encodeNamespace, refuseUnknownOptions } from '@softstate/core/internal'
import type { Datastore } from 'interface-datastore'
import { DatastoreLedger } from './ledger.js'
import { SegmentStore } from './segment-store.js'

export interface DatastoreStoreOptions {
  /** Keeps this Inbox's ids apart from others in the same datastore. Default: `'default'`. */
  namespace?: string
}

/**
 * Keeps an Inbox's ids in an open `interface-datastore`: LevelDB, IndexedDB or any other. A
 * namespace has one writer, the Inbox that opened it last.
 *
 * @example
 * const inbox = await Inbox.open({ store: datastoreStore(datastore, { namespace: 'orders' }) })
 *
 * @throws {TypeError | RangeError} For a bad argument.
 */
export function datastoreStore(
  datastore: Datastore,
  { namespace = 'default', ...unknown }: DatastoreStoreOptions = {},
): SeenStore {
  if (typeof datastore?.queryKeys !== 'function') {
    throw new TypeError('datastore must be an interface-datastore')
  }
  refuseUnknownOptions(unknown)
  const encodedNamespace = encodeNamespace(namespace)
  return {
    async open(context) {
      const ledger = new DatastoreLedger(new SegmentStore(datastore, encodedNamespace), context)
      await ledger.open()
      return ledger
    },
  }
}

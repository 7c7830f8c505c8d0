import type { SeenStore } from '@softstate/core'
import { encodeNamespace, withDefaults } from '@softstate/core/internal'
import type { Datastore } from 'interface-datastore'
import { OpenDatastoreStore } from './open-store.js'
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
  options: DatastoreStoreOptions = {},
): SeenStore<undefined> {
  if (typeof datastore?.queryKeys !== 'function') {
    throw new TypeError('datastore must be an interface-datastore')
  }
  const { namespace } = withDefaults({ namespace: 'default' }, options)
  const encodedNamespace = encodeNamespace(namespace)
  return {
    name: 'a datastore (datastoreStore)',
    namespace,
    open: (context) =>
      OpenDatastoreStore.open(new SegmentStore(datastore, encodedNamespace), context),
  }
}

import { type Datastore, Key } from 'interface-datastore'
import { VersionedJson } from '../../runtime/versioned-json.js'

const FORMAT_KEY = new Key('/copy-format')
const FORMAT = new VersionedJson<object>({ version: 1, parse: () => ({}) })

/** @throws If a newer softstate wrote the records in `store`. */
export async function claimCopyFormat(store: Datastore, where: string): Promise<void> {
  if ((await FORMAT.get(store, FORMAT_KEY, where)) === undefined)
    await FORMAT.put(store, FORMAT_KEY, {})
}

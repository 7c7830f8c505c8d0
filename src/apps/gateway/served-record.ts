import { type Datastore, Key } from 'interface-datastore'
import { CID } from 'multiformats/cid'
import type { Source, Version } from '../../files/sync/source.js'
import { isTexts, parsesAs, shaped, VersionedJson } from '../../runtime/versioned-json.js'

const SERVED = new VersionedJson<{ root: string; path: readonly string[] }>({
  version: 1,
  parse: shaped({ root: parsesAs(CID.parse), path: isTexts }),
})

/** The version that a gateway has last switched to, which may be older than the name's record. */
export interface ServedRecord {
  read(): Promise<Version | undefined>
  write(version: Version): Promise<void>
}

/** A CID has one version, and needs none. */
export function servedRecord(store: Datastore, { owner, id, label }: Source): ServedRecord {
  const key = new Key(`/gateway/served${id}`)
  return {
    async read() {
      const saved = await SERVED.get(store, key)
      return saved && { root: CID.parse(saved.root), path: saved.path, name: label }
    },
    async write({ root, path }) {
      if (owner) await SERVED.put(store, key, { root: `${root}`, path })
    },
  }
}

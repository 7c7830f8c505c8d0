import { type Datastore, Key } from 'interface-datastore'
import type { Source } from '../../files/sync/source.js'
import { isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'

// A CID is neither noted nor refused: each release has a new one, and one may pin a name's folder.

const SOURCE_KEY = new Key('/mirror/source')
const SOURCE = new VersionedJson({ version: 1, parse: shaped({ source: isText }) })

/** Call it as the folder gets that source's files, so that a mistyped name is never noted. */
export async function noteSource(store: Datastore, { owner, id }: Source): Promise<void> {
  if (owner && (await SOURCE.get(store, SOURCE_KEY))?.source !== id)
    await SOURCE.put(store, SOURCE_KEY, { source: id })
}

/** Whether the folder is taken over from another name or path, or adopted from none that is known. */
export async function isChangingSource(
  store: Datastore,
  { owner, id, adopt }: Source & { adopt: boolean },
): Promise<boolean> {
  if (owner === undefined) return false
  const last = (await SOURCE.get(store, SOURCE_KEY))?.source
  return last === undefined ? adopt : last !== id
}

export async function requireSameSource(
  store: Datastore,
  { owner, id, folder }: Source & { folder: string },
): Promise<void> {
  const last = owner && (await SOURCE.get(store, SOURCE_KEY))?.source
  if (last === undefined || last === id) return
  throw new Error(
    `${folder} is a mirror of ${last}, and not of ${id}. Give another folder, or pass --adopt once, which sets aside what differs. --dry-run lists that.`,
  )
}

import { mkdirSync, readdirSync, renameSync } from 'node:fs'
import { dirname } from 'node:path'
import { type Datastore, Key } from 'interface-datastore'
import { statOf } from '../../files/io/disk.js'
import { codeOf } from '../../files/io/faults.js'
import { sizeInStamp } from '../../files/io/stamps.js'
import { OF_THE_DISK } from '../../files/sync/comparison.js'
import type { Records } from '../../files/sync/records.js'
import type { Foreign } from '../../files/sync/swap.js'
import { OWN_PREFIX } from '../../files/sync/tree.js'
import { describeSystemError } from '../../runtime/errors.js'
import { VersionedJson } from '../../runtime/versioned-json.js'

export const STAGING_NAME = `${OWN_PREFIX}parts`
const SET_ASIDE_NAME = `${OWN_PREFIX}set-aside`

const FOLDER_KEY = new Key('/mirror/folder')
/** `identity` is the folder's inode and time of birth. */
const FOLDER = new VersionedJson<{ path: string; identity: string }>({
  version: 1,
  parse: ({ path, identity }) =>
    typeof path === 'string' && typeof identity === 'string' ? { path, identity } : undefined,
})

/**
 * Makes the folder if need be, and records that it is this mirror's.
 *
 * @throws If it has files and is not the mirror's own.
 */
export async function claimFolder(
  folder: string,
  store: Datastore,
  records: Records,
): Promise<void> {
  try {
    mkdirSync(folder, { recursive: true })
  } catch (cause) {
    const reason = codeOf(cause) === 'EEXIST' ? 'it is not a folder' : describeSystemError(cause)
    throw new Error(`Cannot mirror into ${folder}: ${reason}`, { cause })
  }
  const { ino, birthtimeNs } = statOf(folder) ?? {}
  const identity = `${ino} ${birthtimeNs}`
  const saved = await FOLDER.get(store, FOLDER_KEY)
  if (saved?.identity === identity && saved.path === folder) return
  const isOwn =
    saved?.identity === identity ||
    readdirSync(folder).every((name) => name === OF_THE_DISK) ||
    // After a restore from a backup, or on a disk whose inodes do not last.
    (saved?.path === folder && (await holdsOwnFile(folder, records)))
  if (!isOwn) {
    throw new Error(
      `${folder} has files, and is not this mirror's own. A mirror replaces all that is in its folder: give a new or empty one.`,
    )
  }
  await FOLDER.put(store, FOLDER_KEY, { path: folder, identity })
}

async function holdsOwnFile(folder: string, records: Records): Promise<boolean> {
  for await (const [path, { stamp }] of records.allPlaced()) {
    const size = stamp === undefined ? 0n : sizeInStamp(stamp)
    if (size > 0n && statOf(`${folder}/${path}`)?.size === size) return true
  }
  return statOf(`${folder}/${STAGING_NAME}`) !== undefined
}

/** Moves what is the user's into a folder named after the time, which the mirror never touches again. */
export function setAside(folder: string, { path, bytes }: Foreign): string | undefined {
  const inFolder = (parent: string): Buffer =>
    Buffer.concat([Buffer.from(`${parent}/`), bytes ?? Buffer.from(path)])
  if (statOf(inFolder(folder)) === undefined) return undefined
  const time = new Date().toISOString().replace(/\.\d+/, '').replaceAll(':', '-')
  for (let attempt = 1; ; attempt++) {
    const shelf = `${SET_ASIDE_NAME}/${time}${attempt === 1 ? '' : `-${attempt}`}`
    if (!makeFolders(folder, dirname(`${shelf}/${path}`).split('/'))) continue
    if (statOf(inFolder(`${folder}/${shelf}`)) !== undefined) continue
    renameSync(inFolder(folder), inFolder(`${folder}/${shelf}`))
    return `${folder}/${shelf}/${path}`
  }
}

/** False if something that was set aside before is in the way. A link is never followed. */
function makeFolders(folder: string, names: string[]): boolean {
  let path = folder
  for (const [depth, name] of names.entries()) {
    path += `/${name}`
    const stats = statOf(path)
    if (depth > 0 && stats?.isDirectory() === false) return false
    // Only its owner may look in, since the folder may well be served to the world.
    if (!stats?.isDirectory()) mkdirSync(path, depth === 0 ? 0o700 : undefined)
  }
  return true
}

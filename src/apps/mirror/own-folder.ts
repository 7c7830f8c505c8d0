import { readdirSync } from 'node:fs'
import { dirname } from 'node:path'
import { type Datastore, Key } from 'interface-datastore'
import { makeFolder, statOf } from '../../files/io/disk.js'
import { isMountPoint, mountsWithin } from '../../files/io/mounts.js'
import { identityOf, sizeInStamp } from '../../files/io/stamps.js'
import { OF_THE_DISK } from '../../files/sync/comparison.js'
import type { Records } from '../../files/sync/records.js'
import { OWN_PREFIX } from '../../files/sync/tree.js'
import { isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { storeIgnoreList } from './ignore-list.js'
import { requireSameSource } from './last-source.js'
import type { MirrorPlan } from './plan.js'

export const STAGING_NAME = `${OWN_PREFIX}parts`

const FOLDER_KEY = new Key('/mirror/folder')
/** `identity` is the folder's inode and time of birth. `mount`, from version 2, is where its disk is. */
const FOLDER = new VersionedJson<{ path: string; identity: string; mount?: string }>({
  version: 2,
  parse: shaped({
    path: isText,
    identity: isText,
    mount: (value) => value === undefined || isText(value),
  }),
})

type Place = Pick<MirrorPlan, 'folder' | 'ignores'>

export class UnmountedError extends Error {}

/**
 * Gives a function that makes the folder if need be, and records that it is this mirror's. That
 * throws if the folder has files and is not the mirror's own or is another name's, or an
 * `UnmountedError`.
 */
export function folderClaim(
  plan: MirrorPlan,
  store: Datastore,
  records: Records,
): () => Promise<void> {
  const { folder } = plan
  let claimed: string | undefined
  return async () => {
    if (identityOf(statOf(folder)) === claimed) return
    if (!(await isOwnFolder(folder, store, records))) {
      const saved = await FOLDER.get(store, FOLDER_KEY)
      if (saved?.path === folder) requireMounted(saved.mount, folder)
      makeFolder(folder, `Cannot mirror into ${folder}`)
      if (!plan.adopt && hasContents(plan)) {
        throw new Error(
          `${folder} has files, and is not this mirror's own. A mirror replaces all that is in its folder: give a new or empty one, or take it over with --adopt.`,
        )
      }
    }
    if (!plan.adopt && hasFilesToLose(plan)) await requireSameSource(store, plan)
    // Stored here, so that a refused run changes no list, and no folder is owned without its list.
    if (plan.ignoreList) await storeIgnoreList(store, plan.ignoreList)
    const identity = identityOf(statOf(folder))
    await FOLDER.put(store, FOLDER_KEY, { path: folder, identity, mount: mountPointOf(folder) })
    claimed = identity
  }
}

export async function isOwnFolder(
  folder: string,
  store: Datastore,
  records: Records,
): Promise<boolean> {
  const saved = await FOLDER.get(store, FOLDER_KEY)
  if (saved?.identity === identityOf(statOf(folder))) return true
  // After a restore from a backup, or on a disk whose inodes do not last.
  return saved?.path === folder && holdsOwnFile(folder, records)
}

function mountPointOf(path: string, mounts = mountsWithin('/')): string {
  const isTop = dirname(path) === path || (statOf(path) !== undefined && isMountPoint(path, mounts))
  return isTop ? path : mountPointOf(dirname(path), mounts)
}

/** A bare mount point looks like a new folder, and the disk beneath it is seldom meant for the content. */
function requireMounted(mount: string | undefined, folder: string): void {
  if (mount !== undefined && mountPointOf(mount) === mount) return
  const disk = mount
    ? `The disk at ${mount} is not`
    : `${folder} is not as it was, so its disk may not be`
  throw new UnmountedError(
    `${disk} mounted, and the mirror waits for it. To fill ${folder} without it, make the folder ${STAGING_NAME} in there.`,
  )
}

/** Whether the folder has anything at its top that a version could replace. */
function hasContents({ folder, ignores }: Place): boolean {
  return readdirSync(folder).some((name) => name !== OF_THE_DISK && !ignores?.(name))
}

async function holdsOwnFile(folder: string, records: Records): Promise<boolean> {
  for await (const [path, { stamp }] of records.allPlaced()) {
    const size = stamp === undefined ? 0n : sizeInStamp(stamp)
    if (size > 0n && statOf(`${folder}/${path}`)?.size === size) return true
  }
  return statOf(`${folder}/${STAGING_NAME}`) !== undefined
}

/** Whether a version with no files would take something from the folder. */
export function hasFilesToLose({ folder, ignores }: Place): boolean {
  return hasContents({
    folder,
    ignores: (name) => name.startsWith(OWN_PREFIX) || !!ignores?.(name),
  })
}

import { createHash } from 'node:crypto'
import { realpath, rename, rm, rmdir } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import type { Datastore } from 'interface-datastore'
import { makeFolder, statOf } from '../../files/io/disk.js'
import { holdCopyState } from '../../files/sync/records.js'
import { GET_PREFIX } from '../../files/sync/tree.js'

/** `unfinished`: the work folder is worth keeping. `abandoned`: the download failed, and it is not. */
export type Outcome = 'whole' | 'unfinished' | 'abandoned'

interface WorkFolder {
  /** The real path of the target. */
  folder: string
  stagingPath: string
  store: Datastore
}

/**
 * Makes the target, and in it a locked folder for what is not whole yet. Each source has its own,
 * so that downloads into one place neither wait for each other nor take each other's files.
 *
 * @param outcome Asked at the end, to decide what is deleted.
 */
export async function openWorkFolder(
  dir: string,
  sourceId: string,
  owner: Parameters<typeof holdCopyState>[1],
  outcome: () => Outcome,
): Promise<WorkFolder> {
  const given = resolve(dir)
  const firstMade = makeFolder(given, `Cannot write into "${dir}"`)
  // A failure removes the target again, if it was made for this download and is empty.
  owner.defer(async () => {
    if (firstMade === undefined || outcome() === 'whole') return
    for (let made = given; made.startsWith(firstMade); made = dirname(made)) {
      await rmdir(made).catch(() => {})
    }
  })
  const folder = await realpath(given)
  const path = join(
    folder,
    GET_PREFIX + createHash('sha256').update(sourceId).digest('hex').slice(0, 16),
  )
  if (statOf(path)?.isDirectory() === false) throw new Error(`${path} is in the way. Move it.`)
  // Renamed first, since a kill must not leave half a database to resume from.
  const spent = `${path}-spent`
  await rm(spent, { recursive: true, force: true })
  let isHeld = false
  owner.defer(async () => {
    if (!isHeld || outcome() === 'unfinished') return
    await rename(path, spent)
    await rm(spent, { recursive: true, force: true })
  })
  const store = await holdCopyState(path, owner)
  isHeld = true
  return { folder, stagingPath: join(path, 'parts'), store }
}

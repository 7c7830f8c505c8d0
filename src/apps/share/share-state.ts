import { existsSync } from 'node:fs'
import { mkdir, rename, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { shareStateFolder } from '../../runtime/locations.js'
import { openStateDatastore } from '../../stores/state-datastore.js'

/** An empty file, which tells a state folder from those that 0.1 named after the real path. */
const NAMED_AS_GIVEN = 'named-as-given'

/**
 * Makes a share's default state folder, out of the one that 0.1 left for its real path if there is
 * one. That is moved and not copied, so that no two shares come to have one identity.
 */
export async function claimShareState(path: string, realPath: string): Promise<void> {
  const [own, earlier] = [path, realPath].map(shareStateFolder)
  if (!existsSync(own) && existsSync(earlier) && !existsSync(join(earlier, NAMED_AS_GIVEN))) {
    // This refuses a folder that a running share holds.
    await (await openStateDatastore(earlier)).close()
    await rename(earlier, own)
  }
  // What keeps these from being written is reported when the folder is opened.
  await mkdir(own, { recursive: true, mode: 0o700 })
    .then(() => writeFile(join(own, NAMED_AS_GIVEN), ''))
    .catch(() => {})
}

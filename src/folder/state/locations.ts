import { createHash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, rename, writeFile } from 'node:fs/promises'
import { basename, join } from 'node:path'
import envPaths from 'env-paths'
import { openStateDatastore } from '../../stores/state-datastore.js'

/** An empty file, which tells a state folder from those that 0.1 named after the real path. */
const NAMED_AS_GIVEN = 'named-as-given'

/** Holds one folder for each shared folder and followed peer, under `share/` and `follow/`. */
export function userStateFolder(): string {
  const paths = envPaths('softstate', { suffix: '' })
  // On Linux `log` is the XDG state folder. Elsewhere it is one that cleaning tools empty.
  return process.platform === 'linux' ? paths.log : paths.data
}

export function followStateFolder(peerId: string): string {
  return join(userStateFolder(), 'follow', peerId)
}

/** `path` keeps its symbolic links, so that a deploy which points one elsewhere keeps the peer id. */
export function shareStateFolder(path: string): string {
  return join(userStateFolder(), 'share', nameFor(path))
}

export function mirrorStateFolder(realPath: string): string {
  return join(userStateFolder(), 'mirror', nameFor(realPath))
}

function nameFor(path: string): string {
  const label =
    basename(path)
      .replace(/[^\w-]/g, '')
      .slice(0, 40) || 'folder'
  const digest = createHash('sha256').update(path).digest('hex').slice(0, 16)
  return `${label}-${digest}`
}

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

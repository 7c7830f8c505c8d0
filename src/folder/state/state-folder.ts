import { createHash } from 'node:crypto'
import { basename, join } from 'node:path'
import envPaths from 'env-paths'

/** Holds one folder for each shared folder and followed peer, under `share/` and `follow/`. */
export function userStateFolder(): string {
  const paths = envPaths('softstate', { suffix: '' })
  // On Linux `log` is the XDG state folder. Elsewhere it is one that cleaning tools empty.
  return process.platform === 'linux' ? paths.log : paths.data
}

/** `realPath` has its symbolic links resolved, so that one folder has one identity. */
export function shareStateFolder(realPath: string): string {
  const label =
    basename(realPath)
      .replace(/[^\w-]/g, '')
      .slice(0, 40) || 'folder'
  const digest = createHash('sha256').update(realPath).digest('hex').slice(0, 16)
  return join(userStateFolder(), 'share', `${label}-${digest}`)
}

export function followStateFolder(peerId: string): string {
  return join(userStateFolder(), 'follow', peerId)
}

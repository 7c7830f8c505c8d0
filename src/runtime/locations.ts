import { createHash } from 'node:crypto'
import { basename, join } from 'node:path'
import envPaths from 'env-paths'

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

/** @param source `/ipns/<name>` or `/ipfs/<cid>`, with the path. */
export function gatewayStateFolder(source: string): string {
  return join(userStateFolder(), 'gateway', nameFor(source))
}

function nameFor(path: string): string {
  const label =
    basename(path)
      .replace(/[^\w-]/g, '')
      .slice(0, 40) || 'folder'
  const digest = createHash('sha256').update(path).digest('hex').slice(0, 16)
  return `${label}-${digest}`
}

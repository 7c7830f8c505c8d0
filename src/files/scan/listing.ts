import { constants } from 'node:fs'
import { access, readlink } from 'node:fs/promises'
import { describeFault, SPECIAL_FILE } from '../io/faults.js'
import { type Found, walk } from '../io/walk.js'
import { OWN_LOG } from './own-logs.js'
import type { Selection } from './selection.js'

type Shared =
  | { kind: 'file'; path: string; bytes: number; mode: number }
  | { kind: 'directory'; path: string }
  | { kind: 'symlink'; path: string; target: string }
  | { kind: 'skipped'; path: string; reason: string }

/** What a scan would share, in order and without reading any file. */
export async function* listShared(selection: Selection, directory = ''): AsyncGenerator<Shared> {
  const entries: Found[] = []
  await walk(selection, directory, {}, (found) => entries.push(found))
  if (directory !== '') yield { kind: 'directory', path: directory }
  for (const { name, path, stats, error } of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const absolutePath = selection.absolute(path)
    try {
      if (error) throw error
      if (stats?.isDirectory()) {
        yield* listShared(selection, path)
      } else if (stats?.isSymbolicLink()) {
        yield { kind: 'symlink', path, target: await readlink(absolutePath) }
      } else if (stats && selection.ownLogs.has(path, stats)) {
        yield { kind: 'skipped', path, reason: OWN_LOG }
      } else if (stats?.isFile()) {
        await access(absolutePath, constants.R_OK)
        yield { kind: 'file', path, bytes: Number(stats.size), mode: Number(stats.mode) }
      } else if (stats) {
        yield { kind: 'skipped', path, reason: SPECIAL_FILE }
      }
    } catch (error) {
      yield { kind: 'skipped', path, reason: describeFault(error, name) }
    }
  }
}

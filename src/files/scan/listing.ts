import { constants } from 'node:fs'
import { access, readlink } from 'node:fs/promises'
import { describeFault, SPECIAL_FILE, UnmountedError } from '../io/faults.js'
import { type Found, walk } from '../io/walk.js'
import { OWN_LOG } from './own-logs.js'
import type { Selection, SelectionEvent } from './selection.js'

export type SharedEntry =
  | { type: 'file'; path: string; bytes: number }
  | { type: 'directory'; path: string }
  | { type: 'symlink'; path: string; target: string }

/** What a scan would share, in order and without reading any file. It fills `fileModes`. */
export async function* listShared(
  selection: Selection,
  fileModes: number[] = [],
  directory = '',
): AsyncGenerator<SharedEntry | SelectionEvent> {
  const entries: Found[] = []
  await walk(selection, directory, {}, (found) => entries.push(found))
  if (directory !== '') yield { type: 'directory', path: directory }
  for (const { name, path, stats, error } of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const absolutePath = selection.absolute(path)
    try {
      if (error) throw error
      if (stats?.isDirectory()) {
        await selection.requireMounted(path)
        yield* listShared(selection, fileModes, path)
      } else if (stats?.isSymbolicLink()) {
        const target = await readlink(absolutePath)
        yield { type: 'symlink', path, target }
        const remark = await selection.remarkOnLink(path, target)
        if (remark) yield remark
      } else if (stats && selection.ownLogs.has(path, stats)) {
        yield { type: 'skipped', path, reason: OWN_LOG }
      } else if (stats?.isFile()) {
        await access(absolutePath, constants.R_OK)
        fileModes.push(Number(stats.mode))
        yield { type: 'file', path, bytes: Number(stats.size) }
      } else if (stats) {
        yield { type: 'skipped', path, reason: SPECIAL_FILE }
      }
    } catch (error) {
      const type = error instanceof UnmountedError ? 'unreadable' : 'skipped'
      yield { type, path, reason: describeFault(error, name) }
    }
  }
}

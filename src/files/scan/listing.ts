import { constants } from 'node:fs'
import { access, lstat, readlink } from 'node:fs/promises'
import { describeFault, SPECIAL_FILE } from '../io/faults.js'
import type { Selection } from './selection.js'
import { childPath } from './tree.js'

type Listed =
  | { kind: 'file'; path: string; bytes: number }
  | { kind: 'directory'; path: string }
  | { kind: 'symlink'; path: string; target: string }
  | { kind: 'skipped'; path: string; reason: string }

/** What a scan would share, in order and without reading any file. */
export async function* listShared(selection: Selection, directory = ''): AsyncGenerator<Listed> {
  const names = await selection.list(directory)
  if (directory !== '') yield { kind: 'directory', path: directory }
  for (const name of [...names.keys()].sort()) {
    const path = childPath(directory, name)
    if (!selection.includes(path)) continue
    const absolutePath = selection.absolute(path)
    try {
      const stats = await lstat(absolutePath)
      if (stats.isDirectory()) {
        yield* listShared(selection, path)
      } else if (stats.isSymbolicLink()) {
        yield { kind: 'symlink', path, target: await readlink(absolutePath) }
      } else if (stats.isFile()) {
        await access(absolutePath, constants.R_OK)
        yield { kind: 'file', path, bytes: stats.size }
      } else {
        yield { kind: 'skipped', path, reason: SPECIAL_FILE }
      }
    } catch (error) {
      yield { kind: 'skipped', path, reason: describeFault(error, name) }
    }
  }
}

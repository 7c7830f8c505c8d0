import { join } from 'node:path'
import type { LevelDatastore } from 'datastore-level'
import { openLevelDatastore } from './level/index.js'

const NOT_WRITABLE = 'is not writable'
const PROBLEMS: Record<string, string> = {
  ENOTDIR: 'is not a folder',
  EEXIST: 'holds a file named datastore, where a folder belongs',
  EACCES: NOT_WRITABLE,
  EPERM: NOT_WRITABLE,
  EROFS: NOT_WRITABLE,
}

/**
 * Opens a state folder's datastore, which also locks the folder. It has a subfolder to itself,
 * since LevelDB deletes any file near it whose name looks like one of its own.
 */
export async function openStateDatastore(
  folder: string,
  signal?: AbortSignal,
): Promise<LevelDatastore> {
  try {
    return await openLevelDatastore(join(folder, 'datastore'), { signal })
  } catch (error) {
    const problem = describeProblem(error as Error)
    if (problem === undefined) throw error
    throw new Error(`The state folder ${folder} ${problem}`, { cause: error })
  }
}

function describeProblem({ name, message, cause }: Error): string | undefined {
  if (name === 'StoreInUseError') return 'is in use by another process'
  // LevelDB reports the system's words, and no code.
  if (/Permission denied|Read-only file system/.test(message)) return NOT_WRITABLE
  return PROBLEMS[(cause as NodeJS.ErrnoException | undefined)?.code ?? '']
}

import { rename, rm, writeFile } from 'node:fs/promises'
import { StoreFailedError } from '@softstate/core'

/**
 * Synced and renamed into place, so a kill or a full disk leaves the old file or the new one. Two
 * calls for one path must not overlap. Not write-file-atomic: that takes a short write for a whole
 * one, and hooks the process's signals, which turns a file-size limit into a silent death.
 *
 * @throws {StoreFailedError}
 */
export async function replaceFile(path: string, data: Uint8Array, mode?: number): Promise<void> {
  const draft = `${path}.draft`
  try {
    await rm(draft, { force: true })
    await writeFile(draft, data, { mode, flag: 'wx', flush: true })
    await rename(draft, path)
  } catch (error) {
    await rm(draft, { force: true }).catch(() => {})
    throw new StoreFailedError(`Cannot write ${path}`, error)
  }
}

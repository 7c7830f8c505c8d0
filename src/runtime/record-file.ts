// Apart from versioned-json.ts, so that `softstate/libp2p` loads nothing from `node:`.
import { readFile } from 'node:fs/promises'
import { StoreFailedError } from '@softstate/core'
import { replaceFile } from './replace-file.js'
import type { VersionedJson } from './versioned-json.js'

/**
 * Undefined if there is no such file.
 *
 * @throws {StoreFailedError | StoreDamagedError | StoreVersionError}
 */
export async function readRecordFile<Value extends object>(
  path: string,
  format: VersionedJson<Value>,
): Promise<Value | undefined> {
  const bytes = await readFile(path).catch((error) => {
    if (error.code !== 'ENOENT') throw new StoreFailedError(`Cannot read ${path}`, error)
  })
  return bytes === undefined ? undefined : format.decode(bytes, path)
}

/** Synced and renamed into place, so a kill leaves the old record or the new one. */
export async function writeRecordFile<Value extends object>(
  path: string,
  format: VersionedJson<Value>,
  value: Value,
): Promise<void> {
  await replaceFile(path, format.encode(value))
}

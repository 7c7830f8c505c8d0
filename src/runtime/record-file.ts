// Apart from versioned-json.ts, so that `softstate/libp2p` loads nothing from `node:`.
import { readFile, rename, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { StoreFailedError } from '@softstate/core'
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

export async function writeRecordFile<Value extends object>(
  path: string,
  format: VersionedJson<Value>,
  value: Value,
): Promise<void> {
  await replaceFile(path, format.encode(value))
}

/** A record beside a state folder's datastore, so that a dry run can read it without the lock. */
export class RecordFile<Value extends object> {
  /** As it was last read or written. */
  value: Value
  readonly #name: string
  readonly #format: VersionedJson<Value>
  #path: string | undefined

  /** @param empty Stands for a file that is absent. */
  constructor(name: string, format: VersionedJson<Value>, empty: Value) {
    this.#name = name
    this.#format = format
    this.value = empty
  }

  /** Until this is called, the record is in memory only. */
  async read(stateFolder: string): Promise<void> {
    this.#path = join(stateFolder, this.#name)
    this.value = (await readRecordFile(this.#path, this.#format)) ?? this.value
  }

  /** Hold the state folder's lock first. An equal value is not written again. */
  async write(value: Value): Promise<void> {
    if (isDeepStrictEqual(value, this.value)) return
    if (this.#path !== undefined) await writeRecordFile(this.#path, this.#format, value)
    this.value = value
  }
}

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

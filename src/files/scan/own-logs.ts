import type { BigIntStats } from 'node:fs'
import { basename, join } from 'node:path'
import { readRecordFile, writeRecordFile } from '../../runtime/record-file.js'
import { isTexts, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { statOf } from '../io/disk.js'

export const OWN_LOG = 'it was the log of this share. To share its text, copy it to a new file'
const FILE_NAME = 'own-logs.json'
const MOST_LOGS = 1_000

const FORMAT = new VersionedJson({ version: 1, parse: shaped({ logs: isTexts }) })

/**
 * The files that a share's output went to, in this run or an earlier one. They have local paths and a
 * group's secret, so they stay out under any name, as after a rotation, until they are removed.
 */
export class OwnLogs {
  #identities = new Set<string>()

  /** @throws {StoreFailedError | StoreDamagedError | StoreVersionError} */
  async load(stateFolder: string): Promise<void> {
    const saved = await readRecordFile(join(stateFolder, FILE_NAME), FORMAT)
    this.#identities = new Set(saved?.logs)
  }

  /** Hold the state folder's lock first. */
  async remember(stateFolder: string, paths: readonly string[]): Promise<void> {
    const known = this.#identities.size
    for (const path of paths) {
      const stats = statOf(path)
      if (stats?.isFile()) this.#identities.add(identityOf(path, stats))
    }
    if (this.#identities.size === known) return
    const logs = [...this.#identities].slice(-MOST_LOGS)
    await writeRecordFile(join(stateFolder, FILE_NAME), FORMAT, { logs })
  }

  has(path: string, stats: BigIntStats): boolean {
    return this.#identities.size > 0 && this.#identities.has(identityOf(path, stats))
  }
}

/** An inode is soon used again. On a disk that keeps no time of birth, the name tells the files apart. */
function identityOf(path: string, { ino, birthtimeNs }: BigIntStats): string {
  return `${ino} ${birthtimeNs || basename(path)}`
}

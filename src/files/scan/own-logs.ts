import type { BigIntStats } from 'node:fs'
import { basename } from 'node:path'
import { RecordFile } from '../../runtime/record-file.js'
import { isTexts, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { statOf } from '../io/disk.js'

export const OWN_LOG = 'it was the log of this share. To share its text, copy it to a new file'
const MOST_LOGS = 1_000

const FORMAT = new VersionedJson({ version: 1, parse: shaped({ logs: isTexts }) })

/**
 * The files that a share's output went to, in this run or an earlier one. They have local paths and a
 * group's secret, so they stay out under any name, as after a rotation, until they are removed.
 */
export class OwnLogs {
  readonly #file = new RecordFile('own-logs.json', FORMAT, { logs: [] })
  #identities = new Set<string>()

  /** @throws {StoreFailedError | StoreDamagedError | StoreVersionError} */
  async restore(stateFolder: string): Promise<void> {
    await this.#file.read(stateFolder)
    this.#identities = new Set(this.#file.value.logs)
  }

  remember(paths: readonly string[]): Promise<void> {
    for (const path of paths) {
      const stats = statOf(path)
      if (stats?.isFile()) this.#identities.add(identityOf(path, stats))
    }
    return this.#file.write({ logs: [...this.#identities].slice(-MOST_LOGS) })
  }

  has(path: string, stats: BigIntStats): boolean {
    return this.#identities.size > 0 && this.#identities.has(identityOf(path, stats))
  }
}

/** An inode is soon used again. On a disk that keeps no time of birth, the name tells the files apart. */
function identityOf(path: string, { ino, birthtimeNs }: BigIntStats): string {
  return `${ino} ${birthtimeNs || basename(path)}`
}

import { readdir, stat } from 'node:fs/promises'
import { relative, sep } from 'node:path'
import { RecordFile } from '../../runtime/record-file.js'
import { isNumber, isText, listOf, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { UnmountedError } from '../io/faults.js'
import { isWithin } from '../io/mounts.js'
import { identityOf } from '../io/stamps.js'

interface Mount {
  /** Real and absolute. */
  path: string
  /** The inode and time of birth of the mounted directory. */
  identity: string
  /** When this run, or an earlier one, first saw it mounted. */
  seenAtMs: number
}

const FORMAT = new VersionedJson({
  version: 1,
  parse: shaped({ mounts: listOf<Mount>({ path: isText, identity: isText, seenAtMs: isNumber }) }),
})

/** Where disks were mounted in a shared folder. It tells a bare mount point from an emptied folder. */
export class MountPoints {
  readonly #file = new RecordFile('mount-points.json', FORMAT, { mounts: [] })
  readonly #mounts = new Map<string, Mount>()
  readonly #seenMounted = new Set<string>()

  /** @throws {StoreFailedError | StoreDamagedError | StoreVersionError} */
  async restore(stateFolder: string): Promise<void> {
    await this.#file.read(stateFolder)
    for (const mount of this.#file.value.mounts) this.#mounts.set(mount.path, mount)
  }

  /** A folder was renamed, or one above it. The mount points at and below it went along. */
  move(from: string, to: string): void {
    for (const mount of this.#file.value.mounts) {
      const path = to + mount.path.slice(from.length)
      if (isWithin(mount.path, from)) this.#mounts.set(path, { ...mount, path })
    }
  }

  /**
   * Call it for each directory before it is listed.
   *
   * @throws {UnmountedError} If it is the bare mount point of a disk that was shared.
   */
  async check(path: string, isMounted: boolean, mayBeBare = false): Promise<void> {
    const known = this.#mounts.get(path)
    if (isMounted ? known && this.#seenMounted.has(path) : !known) return
    const stats = await stat(path, { bigint: true })
    const identity = identityOf(stats)
    if (isMounted || !known) {
      // The first identity stays: if the disk went a moment ago, this one is the bare directory's.
      this.#mounts.set(path, { path, identity, ...known, seenAtMs: Date.now() })
      this.#seenMounted.add(path)
      return
    }
    this.#seenMounted.delete(path)
    // A sandbox mounts a directory on itself. One that is new and has entries took the disk's place.
    const isReplaced = stats.birthtimeMs > known.seenAtMs && (await readdir(path)).length > 0
    if (identity !== known.identity && !isReplaced && !mayBeBare) throw new UnmountedError()
    this.#mounts.delete(path)
  }

  /** @param isShared Whether the version has that path of `folder`. The others are forgotten. */
  save(folder: string, isShared: (path: string) => boolean): Promise<void> {
    for (const absolute of this.#mounts.keys()) {
      if (!isShared(relative(folder, absolute).replaceAll(sep, '/'))) this.#mounts.delete(absolute)
    }
    return this.#file.write({ mounts: [...this.#mounts.values()] })
  }
}

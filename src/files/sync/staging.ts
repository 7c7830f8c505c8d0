import { createHash } from 'node:crypto'
import * as fs from 'node:fs'
import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import type { Link } from '../../content/unixfs/block.js'
import { canVerify, isInline } from '../../content/unixfs/hashes.js'
import type { Modes } from '../../content/unixfs/modes.js'
import { isRaw } from '../../content/unixfs/read-node.js'
import { describeSystemError } from '../../runtime/errors.js'
import { DirectWriter } from '../io/direct-writer.js'
import { statOf, syncFile, withFile } from '../io/disk.js'
import { CopyModes } from './copy-modes.js'
import type { HeldFile, Holdings } from './holdings.js'
import { keyOf, linkOfKey, type Records } from './records.js'
import type { Folding } from './tree.js'

const { O_WRONLY, O_CREAT, O_EXCL } = fs.constants
/** A large file goes to the disk while it is fetched, so that its last sync has little left to do. */
const SYNC_EVERY_BYTES = 32 * 1024 * 1024
/** What comes after this much of a file goes past the page cache, unless the copy is served. */
const CACHED_BYTES = 16 * 1024 * 1024

/** A file that is being fetched. It is named after its content, so a later run knows what it is. */
export interface Part extends HeldFile {
  exists: boolean
  /** From an earlier run, so it may be longer than it should. */
  isFound: boolean
  /** About how much of the disk it takes already. */
  diskBytes: number
  /** The last sync that was begun during the download. It stays if it failed. */
  syncing?: Promise<void>
}

/** Something of the user's. `bytes` is its path if that is not UTF-8. */
export type Foreign = { path: string; bytes?: Buffer }

/** Where a copy is made. */
export interface Destination {
  folder: string
  records: Records
  staging: Staging
  /** The folder is a mirror's, and holds nothing else. Otherwise what is the user's stays. */
  isExclusive: boolean
  /** What is at such a path, in the folder or in a version, is passed over. */
  ignores?(path: string): boolean
  /** The id of the peer whose name is followed. */
  owner?: string
  /** Files that the copy did not place are likely to be the content's, or near it. */
  isAdopting?: boolean
  /** Throws if `folder` is now another than it was, as when its disk is unmounted. */
  requireFolder(): void
  /**
   * Moves something of the user's out of the way, or throws. Unless the folder `isExclusive`, what
   * the user has touched since the comparison comes here only if it is in the way.
   */
  onForeign(foreign: Foreign): void
}

/** Where files are put together: on the same disk as their destination, and for the owner's eyes alone. */
export class Staging {
  readonly path: string
  /** Known once the folder has been opened. */
  fold!: Folding
  modes!: CopyModes
  readonly #modes: Modes
  readonly #holdings: Holdings
  readonly #parts = new Map<string, Part>()
  readonly #isServed: boolean
  #direct: DirectWriter | false | undefined
  #spares = 0

  constructor(path: string, holdings: Holdings, modes: Modes, isServed: boolean) {
    this.#isServed = isServed
    this.#modes = modes
    this.path = path
    this.#holdings = holdings
  }

  get isEmpty(): boolean {
    return ![...this.#parts.values()].some((part) => part.exists)
  }

  /** Makes the folder, if it is not there. */
  open(): void {
    if (!statOf(this.path)?.isDirectory()) {
      this.#parts.clear()
      fs.mkdirSync(this.path, 0o700)
    }
    this.fold ??= this.folding()
    this.modes ??= new CopyModes(this.#modes, this.sparePath())
  }

  /** Tries out which names this disk takes for the same. */
  folding(): Folding {
    const probe = join(this.path, 'probe-\u00e9')
    fs.writeFileSync(probe, '')
    const ignoresCase = fs.existsSync(join(this.path, 'PROBE-\u00e9'))
    const ignoresForm = fs.existsSync(join(this.path, 'probe-e\u0301'))
    fs.rmSync(probe)
    return (name) => {
      const formed = ignoresForm ? name.normalize('NFD') : name
      return ignoresCase ? formed.toUpperCase().toLowerCase() : formed
    }
  }

  /** Takes over what is in the folder, and deletes what cannot be resumed. */
  *recover(): Generator<{ file: Part; link: Link; sizeOnDisk: number }> {
    this.#parts.clear()
    for (const name of statOf(this.path)?.isDirectory() ? fs.readdirSync(this.path) : []) {
      const path = join(this.path, name)
      const [link, stats] = [linkOfKey(name), statOf(path)]
      // With a second name it is in the folder already, where the user may have changed it.
      if (link === undefined || !canVerify(link.id) || !stats?.isFile() || stats.nlink > 1n) {
        fs.rmSync(path, { recursive: true, force: true })
        continue
      }
      const file = { path, exists: true, isFound: true, diskBytes: Number(stats.blocks) * 512 }
      this.#parts.set(name, file)
      yield { file, link, sizeOnDisk: Number(stats.size) }
    }
  }

  /** The parts that have data. */
  *parts(): Generator<{ file: Part; link: Link; sizeOnDisk: number }> {
    for (const [key, file] of this.#parts) {
      const sizeOnDisk = file.exists ? Number(statOf(file.path)?.size ?? 0) : 0
      if (sizeOnDisk > 0) yield { file, link: linkOfKey(key) as Link, sizeOnDisk }
    }
  }

  diskBytesOf(link: Link): number {
    return this.#parts.size === 0 ? 0 : (this.#parts.get(keyOf(link))?.diskBytes ?? 0)
  }

  partOf(link: Link): Part {
    const key = keyOf(link)
    let part = this.#parts.get(key)
    if (part === undefined) {
      // An inlined file's key can be too long for a name.
      const name = isInline(link.id) ? createHash('sha256').update(key).digest('hex') : key
      part = { path: `${this.path}/${name}`, exists: false, isFound: false, diskBytes: 0 }
      this.#parts.set(key, part)
    }
    return part
  }

  /** Writes the data of a verified block, which is held from then on. */
  write(part: Part, link: Link, offset: number, data: Uint8Array): void {
    try {
      // One that was deleted meanwhile is not made anew, for it would have holes.
      withFile(part.path, O_WRONLY | (part.exists ? 0 : O_CREAT | O_EXCL), (file) => {
        part.exists = true
        for (let done = 0; done < data.length; ) {
          done += fs.writeSync(file, data, done, data.length - done, offset + done)
        }
      })
    } catch (cause) {
      throw this.#cannotWrite(cause)
    }
    this.#noteWritten(part, link, offset, data.length)
    if (part.diskBytes % SYNC_EVERY_BYTES < data.length) syncSoon(part)
  }

  /** The same, but a large file's block may be written later, and then there is a promise. */
  writeSoon(part: Part, link: Link, offset: number, data: Uint8Array): Promise<void> | undefined {
    const isWorthIt =
      !this.#isServed && part.diskBytes >= CACHED_BYTES && DirectWriter.takes(offset, data)
    if (isWorthIt) this.#direct ??= DirectWriter.worksIn(this.path) && new DirectWriter()
    if (!isWorthIt || !this.#direct) return void this.write(part, link, offset, data)
    return this.#direct.write(part.path, offset, data).then(
      () => this.#noteWritten(part, link, offset, data.length),
      (cause) => Promise.reject(this.#cannotWrite(cause)),
    )
  }

  #cannotWrite(cause: unknown): Error {
    return new Error(`Cannot write in ${this.path}: ${describeSystemError(cause)}`, { cause })
  }

  #noteWritten(part: Part, link: Link, offset: number, length: number): void {
    part.diskBytes += length
    const isFramed = !isRaw(link)
    if (isFramed && length === 0) return
    this.#holdings.hold(link.id, { file: part, offset, length, isFramed })
  }

  /** All its data is written. */
  finish(part: Part, link: Link, size: number): void {
    if (!part.exists) this.write(part, link, 0, new Uint8Array())
    if (part.isFound) fs.truncateSync(part.path, size)
  }

  /** Deletes the parts that are spare and not wanted, oldest first, down to `mostBytes`. */
  trim(
    wanted: ReadonlyArray<{ entry: Link }>,
    isSpare: (part: Part) => boolean,
    mostBytes: number,
  ): void {
    const leftovers = new Map<string, Part>()
    for (const [key, part] of this.#parts)
      if (part.exists && isSpare(part)) leftovers.set(key, part)
    if (leftovers.size === 0) return
    for (const { entry } of wanted) leftovers.delete(keyOf(entry))
    const deleted = new Set<HeldFile>()
    let bytes = 0
    for (const [key, part] of [...leftovers].reverse()) {
      bytes += part.diskBytes
      if (bytes <= mostBytes) continue
      fs.rmSync(part.path, { force: true })
      this.#parts.delete(key)
      deleted.add(part)
    }
    if (deleted.size > 0) this.#holdings.evictFrom(deleted)
  }

  /** It has left for the folder. */
  release(link: Link): void {
    this.#parts.delete(keyOf(link))
  }

  /** A free path, for a second copy of a file or for a link. */
  sparePath(): string {
    return `${this.path}/spare-${this.#spares++}`
  }

  async remove(): Promise<void> {
    this.#parts.clear()
    await rm(this.path, { recursive: true, force: true })
  }
}

function syncSoon(part: Part): void {
  part.syncing ??= syncFile(part.path).then(() => {
    part.syncing = undefined
  })
  // The system reports a failed write once, so the swap must hear of it from here.
  part.syncing.catch(() => {})
}

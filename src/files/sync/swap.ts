import * as fs from 'node:fs'
import { copyFile } from 'node:fs/promises'
import { describeSystemError } from '../../runtime/errors.js'
import { READ_FLAGS, statOf, syncFile, withFile } from '../io/disk.js'
import { codeOf } from '../io/faults.js'
import { stampAt } from '../io/stamps.js'
import { inParallel, shareThread } from '../io/walk.js'
import type { Change } from './comparison.js'
import type { HeldFile } from './holdings.js'
import type { Destination } from './staging.js'
import { formOf } from './tree.js'

const FILES_AT_ONCE = 16
const RECORDS_AT_ONCE = 4_096

type Put = Extract<Change, { type: 'put' }>

/** Makes the changes of a comparison, once every file that they need is whole in the staging folder. */
export class Swap {
  readonly #into: Destination
  /** For the second and later paths of equal files. */
  readonly #copies = new Map<Put, HeldFile>()

  constructor(into: Destination) {
    this.#into = into
  }

  async run(changes: Change[], signal: AbortSignal, before?: () => Promise<void>): Promise<void> {
    await this.#prepare(changes, signal)
    signal.throwIfAborted()
    await before?.()
    await this.make(changes)
  }

  /** All that takes long or needs room, so that the swap itself is only renames. */
  async #prepare(changes: readonly Change[], signal: AbortSignal): Promise<void> {
    const { staging, records } = this.#into
    const used = new Set<HeldFile>()
    await inParallel(changes, FILES_AT_ONCE, async (change) => {
      signal.throwIfAborted()
      if (change.type !== 'put' || change.entry.type !== 'file') return
      const part = staging.partOf(change.entry)
      const file = used.has(part) ? { path: staging.sparePath() } : part
      used.add(part)
      if (file !== part) {
        this.#copies.set(change, file)
        await copyFile(part.path, file.path, fs.constants.COPYFILE_FICLONE)
      }
      staging.modes.apply(file.path, change.entry)
      // Or after a power cut the name could be there, and the data not.
      await Promise.all([part.syncing, syncFile(file.path)])
    })
    // Written first, so that after a kill the copy still knows its own files from the user's.
    for (const [index, change] of changes.entries()) {
      if (index % RECORDS_AT_ONCE === 0) await records.flush()
      if (change.type !== 'put') continue
      const { forms = [], stamp, owner } = records.placed(change.path) ?? {}
      const either = new Set([...forms, formOf(change.entry)])
      records.setPlaced(change.path, {
        forms: [...either],
        stamp,
        owner: owner === this.#into.owner ? owner : undefined,
      })
    }
    await records.flush()
  }

  /** It does not stop half way for an abort, which would leave a mix of two versions. */
  async make(changes: readonly Change[]): Promise<void> {
    const { records, folder } = this.#into
    for (const [index, change] of changes.entries()) {
      await (index % RECORDS_AT_ONCE === 0 ? records.flush() : shareThread())
      try {
        this.#make(change, `${folder}/${change.path}`)
      } catch (cause) {
        if (!codeOf(cause)) throw cause
        const reason = describeSystemError(cause)
        throw new Error(`Cannot write ${folder}/${change.path}: ${reason}`, { cause })
      }
    }
    await records.flush()
  }

  #make(change: Change, absolute: string): void {
    const { onForeign, isExclusive, ignores } = this.#into
    if (change.type === 'put') {
      this.#put(change, absolute)
    } else if (change.type === 'mode') {
      this.#setMode(change, absolute)
    } else if (change.type === 'foreign') {
      onForeign(change)
    } else if (change.type !== 'unlisted') {
      const isGone =
        change.type === 'remove' ? removeFile(absolute, change.stamp) : removeFolder(absolute)
      // What has just come into a folder may be ignored, which the next comparison finds out.
      const mayStay = ignores !== undefined && change.type === 'remove-folder'
      if (!isGone && isExclusive && !mayStay) onForeign(change)
    }
  }

  /** What the user has touched since the comparison is left to the next one. */
  #setMode({ path, mode, stamp }: Extract<Change, { type: 'mode' }>, absolute: string): void {
    const { records } = this.#into
    if (!(stamp ? stampAt(absolute) === stamp : statOf(absolute)?.isDirectory())) return
    withFile(absolute, READ_FLAGS, (file) => fs.fchmodSync(file, mode))
    const placed = records.placed(path)
    if (stamp && placed?.stamp === stamp)
      records.setPlaced(path, { ...placed, stamp: stampAt(absolute) })
  }

  #put(change: Put, absolute: string): void {
    const { records, staging, onForeign, owner } = this.#into
    const { path, entry, stamp } = change
    const file =
      entry.type === 'file' ? (this.#copies.get(change) ?? staging.partOf(entry)) : undefined
    // A file comes from the staging folder, which goes away with the disk.
    if (file === undefined) this.#into.requireFolder()
    const create = (at: string): void => {
      if (file !== undefined) moveWithoutReplacing(file.path, at)
      else if (entry.type === 'symlink') fs.symlinkSync(entry.target as string, at)
      else fs.mkdirSync(at, staging.modes.of(entry))
    }
    if (stamp !== undefined && stampAt(absolute) === stamp) {
      const from = file?.path ?? staging.sparePath()
      if (file === undefined) create(from)
      fs.renameSync(from, absolute)
    } else {
      try {
        create(absolute)
      } catch (error) {
        if (codeOf(error) !== 'EEXIST') throw error
        onForeign({ path })
        create(absolute)
      }
    }
    records.setPlaced(path, { forms: [formOf(entry)], stamp: file && stampAt(absolute), owner })
    if (file === undefined || this.#copies.has(change)) return
    file.path = absolute
    staging.release(entry)
  }
}

function removeFile(path: string, stamp: string): boolean {
  if (stampAt(path) === stamp) fs.unlinkSync(path)
  return statOf(path) === undefined
}

function removeFolder(path: string): boolean {
  try {
    fs.rmdirSync(path)
  } catch (error) {
    if (!/^E(NOTEMPTY|EXIST|NOTDIR|NOENT)$/.test(codeOf(error))) throw error
  }
  return statOf(path) === undefined
}

/** A rename would replace what has appeared there meanwhile. A new link fails instead. */
function moveWithoutReplacing(from: string, to: string): void {
  try {
    fs.linkSync(from, to)
  } catch (error) {
    // FAT and some network disks have no hard links.
    if (!/^E(PERM|NOTSUP|NOSYS)$/.test(codeOf(error))) throw error
    if (statOf(to) !== undefined) throw Object.assign(error as Error, { code: 'EEXIST' })
    fs.renameSync(from, to)
    return
  }
  fs.unlinkSync(from)
}

import { mkdirSync, renameSync } from 'node:fs'
import * as fs from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { statOf } from '../../files/io/disk.js'
import { codeOf } from '../../files/io/faults.js'
import type { Foreign } from '../../files/sync/staging.js'
import { OWN_PREFIX } from '../../files/sync/tree.js'
import { describeSystemError } from '../../runtime/errors.js'
import type { MirrorEvent, SetAsideFile } from './types.js'

const IN_FOLDER = `${OWN_PREFIX}set-aside`
const IN_STATE = 'set-aside'
const MOST_LISTED = 100
/** With nothing new, a move that failed is tried again, and the list is read anew, this seldom. */
const LOOK_EVERY_MS = 30_000

/**
 * Keeps what the user has changed in a mirror's folder, which may well be served to the world. A swap
 * only renames, so it puts each on a shelf inside the folder. The shelves then move to the state folder.
 */
export class SetAside {
  /** In this run. */
  count = 0
  /** The newest hundred that are in the state folder, newest first. */
  files: SetAsideFile[] = []
  readonly #folder: string
  readonly #inFolder: string
  readonly #inState: string
  readonly #emit: (event: MirrorEvent) => void
  readonly #unreported: Array<{ path: string; shelf: string }> = []
  #lookAtMs = 0

  constructor(folder: string, stateDir: string, emit: (event: MirrorEvent) => void) {
    this.#folder = folder
    this.#inFolder = join(folder, IN_FOLDER)
    this.#inState = join(stateDir, IN_STATE)
    this.#emit = emit
  }

  /** A shelf is named after the time, and is not used again once it has moved. */
  readonly shelve = ({ path, bytes }: Foreign): void => {
    const below = (parent: string): Buffer => child(Buffer.from(parent), bytes ?? Buffer.from(path))
    if (statOf(below(this.#folder)) === undefined) return
    const time = new Date().toISOString().replace(/\.\d+/, '').replaceAll(':', '-')
    for (let attempt = 1; ; attempt++) {
      const shelf = attempt === 1 ? time : `${time}-${attempt}`
      if (statOf(join(this.#inState, shelf)) !== undefined) continue
      if (!makeFolders(this.#folder, dirname(`${IN_FOLDER}/${shelf}/${path}`).split('/'))) continue
      const to = below(join(this.#inFolder, shelf))
      if (statOf(to) !== undefined) continue
      renameSync(below(this.#folder), to)
      this.#unreported.push({ path, shelf })
      return
    }
  }

  /** Moves the shelves out of the folder, an earlier run's too, and reports. It never rejects. */
  async moveOut(): Promise<void> {
    if (this.#unreported.length === 0 && performance.now() < this.#lookAtMs) return
    this.#lookAtMs = performance.now() + LOOK_EVERY_MS
    try {
      if (statOf(this.#inFolder)?.isDirectory())
        await move(Buffer.from(this.#inFolder), Buffer.from(this.#inState))
    } catch (error) {
      const reason = `cannot move ${this.#inFolder} to ${this.#inState}: ${describeSystemError(error)}`
      this.#emit({ type: 'fault', source: 'set-aside', reason })
    }
    this.files = await this.#list().catch(() => this.files)
    for (const { path, shelf } of this.#unreported.splice(0)) {
      const left = join(this.#inFolder, shelf, path)
      const isLeft = await fs.lstat(left).catch(() => undefined)
      this.count++
      this.#emit({ type: 'set-aside', path, to: isLeft ? left : join(this.#inState, shelf, path) })
    }
  }

  /** From the disk, so that it lasts through restarts, and ends when the user deletes a file. */
  async #list(): Promise<SetAsideFile[]> {
    const files: SetAsideFile[] = []
    const add = async (shelf: string, path: string): Promise<void> => {
      const entries = await fs.readdir(join(this.#inState, shelf, path), { withFileTypes: true })
      for (const entry of entries) {
        if (files.length === MOST_LISTED) return
        const own = join(path, entry.name)
        // One that cannot be listed is named as a whole.
        const isListed = entry.isDirectory() && (await add(shelf, own).catch(() => false)) !== false
        if (!isListed) files.push({ path: own, to: join(this.#inState, shelf, own) })
      }
    }
    const shelves = statOf(this.#inState) ? await fs.readdir(this.#inState) : []
    for (const shelf of shelves.sort().reverse()) {
      if (files.length < MOST_LISTED) await add(shelf, '').catch(() => {})
    }
    return files
  }
}

const child = (parent: Buffer, name: Buffer): Buffer =>
  Buffer.concat([parent, Buffer.from('/'), name])

/** False if something that was set aside before is in the way. A link is never followed. */
function makeFolders(folder: string, names: string[]): boolean {
  let path = folder
  for (const [depth, name] of names.entries()) {
    path += `/${name}`
    const stats = statOf(path)
    if (depth > 0 && stats?.isDirectory() === false) return false
    if (!stats?.isDirectory()) mkdirSync(path, depth === 0 ? 0o700 : undefined)
  }
  return true
}

/**
 * Merges folders, and goes on where a kill left it. Across disks, a file is deleted only once its copy
 * is synced. A pipe or a socket holds nothing to copy.
 */
async function move(from: Buffer, to: Buffer): Promise<void> {
  try {
    return await fs.rename(from, to)
  } catch (error) {
    if (!/^E(XDEV|NOTEMPTY|EXIST)$/.test(codeOf(error))) throw error
  }
  const stats = await fs.lstat(from)
  if (stats.isDirectory()) {
    await fs.mkdir(to, { recursive: true, mode: 0o700 })
    for (const name of await fs.readdir(from, 'buffer'))
      await move(child(from, name), child(to, name))
    return fs.rmdir(from)
  }
  await fs.rm(to, { force: true })
  if (stats.isSymbolicLink()) await fs.symlink(await fs.readlink(from, 'buffer'), to)
  if (stats.isFile()) {
    await fs.copyFile(from, to)
    await fs.utimes(to, stats.atime, stats.mtime)
    const copy = await fs.open(to)
    await copy.sync().finally(() => copy.close())
  }
  await fs.unlink(from)
}

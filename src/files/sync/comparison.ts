import { type BigIntStats, readdirSync, readlinkSync } from 'node:fs'
import { isOwnerOnly } from '../../content/unixfs/modes.js'
import { badContent } from '../../content/unixfs/read-node.js'
import { DIRECT, statOf } from '../io/disk.js'
import { codeOf } from '../io/faults.js'
import { stampOf } from '../io/stamps.js'
import { type Folder, joinPath, type Listed, listedAs, shareThread, walk } from '../io/walk.js'
import type { Inventory } from './inventory.js'
import type { Job } from './job.js'
import { hasContent } from './pieces.js'
import { type Form, linkOfForm } from './records.js'
import type { Destination, Foreign } from './staging.js'
import {
  type Entry,
  formOf,
  isExact,
  LONGEST_PATH_BYTES,
  namesBetween,
  OWN_PREFIX,
} from './tree.js'

/** A Linux disk has this at its top, from the start. */
export const OF_THE_DISK = 'lost+found'

/** One step from what is in the folder to what should be. A `stamp` is that of the copy's own file. */
export type Change =
  | { type: 'put'; path: string; entry: Entry; stamp?: string }
  | { type: 'remove'; path: string; stamp: string }
  /** The content is there already. A directory has no stamp. */
  | { type: 'mode'; path: string; mode: number; stamp?: string }
  | { type: 'remove-folder'; path: string }
  /** What should be at or below `path` is not known in full, so nothing is taken from there. */
  | { type: 'unlisted'; path: string; entry: Entry }
  | ({ type: 'foreign' } & Foreign)

type Visit = (name: string, path: string, stats: BigIntStats) => Promise<void>

/** Compares a folder with a tree, and changes nothing in it. It follows no symbolic link. */
export class Comparison {
  /** The tree's paths that were passed over since they are ignored, without those below them. */
  readonly ignored = new Set<string>()
  readonly #job: Job
  readonly #into: Destination
  readonly #folder: Folder
  readonly #previous: Inventory | undefined
  /** What was hashed in this job: the stamp of the file then, and the form that it had. */
  readonly #hashed = new Map<string, string>()
  #changes: Change[] = []
  /** These come last, so that what the old version refers to stays for as long as can be. */
  #leftovers: Change[] = []

  constructor(job: Job, into: Destination, previous?: Inventory) {
    this.#job = job
    this.#previous = previous
    this.#into = into
    const absolute = (path: string): string => `${into.folder}/${path}`
    const list = (path: string) =>
      readdirSync(absolute(path), 'buffer').map((name) => listedAs(name, DIRECT))
    this.#folder = { absolute, list, includes: (path) => !into.ignores?.(path) }
  }

  /** In the order in which to make them. */
  async changes(top: Entry): Promise<Change[]> {
    const before = this.#previous?.top
    await this.#compareFolder(top, '', true, before)
    const changes = this.#changes.concat(this.#leftovers)
    this.#changes = []
    this.#leftovers = []
    if (changes.some(({ type }) => type === 'foreign')) this.#previous?.forget()
    return before === this.#previous?.top ? changes : this.changes(top)
  }

  async #compareFolder(
    entry: Entry,
    directory: string,
    exists: boolean,
    before?: Entry,
  ): Promise<void> {
    const { children, lacksShards } = entry
    const differing = exists && before?.children ? namesBetween(before, entry) : undefined
    const names = [...(differing ?? children?.keys() ?? [])].filter((name) => children?.has(name))
    if (lacksShards) this.#changes.push({ type: 'unlisted', path: directory, entry })
    const { staging, isExclusive } = this.#into
    const compared = new Set<string>()
    let folded: Set<string> | undefined
    const visit: Visit = async (name, path, stats) => {
      const child = children?.get(name)
      if (child) {
        compared.add(name)
        return this.#compare(child, path, stats, before?.children?.get(name))
      }
      if (directory === '' && (name.startsWith(OWN_PREFIX) || name === OF_THE_DISK)) return
      folded ??= new Set(names.map(staging.fold))
      if (folded.has(staging.fold(name))) return this.#clear(path, stats, this.#changes)
      if (lacksShards) return
      const steps: Change[] = []
      await this.#clear(path, stats, steps)
      for (const step of steps)
        if (isExclusive || step.type !== 'foreign') this.#leftovers.push(step)
    }
    if (exists) await this.#walk(directory, this.#leftovers, visit, differing)
    for (const name of names) {
      const path = joinPath(directory, name)
      if (compared.has(name)) continue
      if (this.#folder.includes(path)) await this.#compare(children?.get(name) as Entry, path)
      else this.ignored.add(path)
    }
  }

  async #compare(entry: Entry, path: string, stats?: BigIntStats, before?: Entry): Promise<void> {
    if (stats === undefined) await shareThread(this.#job.signal)
    if (!this.#fits(path)) throw badContent(path, 'its path is too long for this system')
    if (stats !== undefined && entry.type === 'unknown')
      return void this.#changes.push({ type: 'unlisted', path, entry })
    const isThere = stats !== undefined && (await this.#isEqual(entry, path, stats))
    if (!isThere) {
      if (stats !== undefined && this.#holdsIgnored(path, stats)) {
        throw new Error(
          `${this.#folder.absolute(path)} holds what is ignored, and the version has no folder there. Move it away.`,
        )
      }
      const from = this.#changes.length
      if (stats !== undefined) await this.#clear(path, stats, this.#changes)
      // A file takes another's place in one step, so that a reader never finds the name missing.
      const last = this.#changes[from]
      const replaces = last?.type === 'remove' && last.path === path && entry.type !== 'directory'
      if (replaces) this.#changes[from] = { type: 'put', path, entry, stamp: last.stamp }
      else this.#changes.push({ type: 'put', path, entry })
    }
    const { staging, isExclusive } = this.#into
    const mode = isThere ? staging.modes.correction(entry, stats, isExclusive) : undefined
    // A directory is closed before anything comes into it, and opened after all has left.
    const stamp = mode !== undefined && stats?.isFile() ? stampOf(stats) : undefined
    if (mode && isOwnerOnly(mode)) this.#changes.push({ type: 'mode', path, mode, stamp })
    if (entry.type === 'directory') await this.#compareFolder(entry, path, isThere, before)
    if (mode && !isOwnerOnly(mode)) this.#leftovers.push({ type: 'mode', path, mode, stamp })
  }

  async #isEqual(entry: Entry, path: string, stats: BigIntStats): Promise<boolean> {
    const { records, isExclusive, isAdopting, owner } = this.#into
    const [form, placed] = [formOf(entry), records.placed(path)]
    const stamp = stats.isFile() ? stampOf(stats) : undefined
    if (stamp !== undefined && stamp === placed?.stamp) {
      if (placed.forms[0] !== form) return false
      if (owner && placed.owner !== owner) records.setPlaced(path, { forms: [form], stamp, owner })
      return true
    }
    if (entry.size !== undefined && entry.size !== Number(stats.size)) return false
    const mayFetch = !isExclusive || (isAdopting === true && !placed && !!this.#job.supply)
    if (!(await this.#hasForm(path, stats, form, mayFetch))) return false
    const isOwn = isExclusive || placed?.forms.includes(form)
    const isRecorded = placed?.forms.length === 1 && placed.forms[0] === form && stamp === undefined
    if (isOwn && !isRecorded) {
      records.setPlaced(path, { forms: [form], stamp, owner })
      this.#previous?.forget()
    }
    return true
  }

  /** Plans the way out for what is at `path`. Nothing is deleted on the word of its stamp alone. */
  async #clear(path: string, stats: BigIntStats, changes: Change[]): Promise<void> {
    const clearInside = () =>
      this.#walk(path, changes, (_, path, stats) => this.#clear(path, stats, changes))
    if (this.#holdsIgnored(path, stats)) return clearInside()
    for (const form of this.#into.records.placed(path)?.forms ?? []) {
      if (!(await this.#hasForm(path, stats, form, false))) continue
      if (form !== 'd') return void changes.push({ type: 'remove', path, stamp: stampOf(stats) })
      await clearInside()
      return void changes.push({ type: 'remove-folder', path })
    }
    changes.push({ type: 'foreign', path })
  }

  #holdsIgnored(directory: string, found: Pick<BigIntStats, 'isDirectory'>): boolean {
    const { ignores } = this.#into
    if (ignores === undefined || !found.isDirectory()) return false
    const absolute = this.#folder.absolute(directory)
    // A name that is not UTF-8 leads nowhere as text.
    if (statOf(absolute) === undefined) return false
    return readdirSync(absolute, { withFileTypes: true }).some((entry) => {
      const path = joinPath(directory, entry.name)
      return ignores(path) || this.#holdsIgnored(path, entry)
    })
  }

  async #hasForm(
    path: string,
    stats: BigIntStats,
    form: Form,
    mayFetch: boolean,
  ): Promise<boolean> {
    const absolute = this.#folder.absolute(path)
    if (stats.isDirectory()) return form === 'd'
    if (stats.isSymbolicLink()) return form === `l${readlinkSync(absolute)}`
    const link = stats.isFile() ? linkOfForm(form) : undefined
    if (link === undefined) return false
    const finding = `${stampOf(stats)} ${form}`
    if (this.#hashed.get(path) === finding) return true
    const file = { link, offset: 0, size: Number(stats.size) }
    if (!(await hasContent(this.#job, absolute, file, mayFetch ? path : undefined))) return false
    this.#hashed.set(path, finding)
    return true
  }

  async #listOnly(directory: string, names: Set<string>): Promise<Listed[]> {
    const { fold } = this.#into.staging
    if (isExact(fold)) {
      const fitting = [...names].filter((name) => this.#fits(joinPath(directory, name)))
      return fitting.map((name) => ({ name, calls: DIRECT }))
    }
    // Such a disk finds a file under other spellings too, and only its list tells which is there.
    const folded = new Set(Array.from(names, fold))
    return (await this.#folder.list(directory)).filter(({ name }) => folded.has(fold(name)))
  }

  #fits(path: string): boolean {
    return Buffer.byteLength(this.#folder.absolute(path)) <= LONGEST_PATH_BYTES
  }

  /** No content has a name that is not UTF-8, so a mirror plans at once to set those aside. */
  #walk(directory: string, changes: Change[], visit: Visit, only?: Set<string>): Promise<void> {
    const list = () => (only ? this.#listOnly(directory, only) : this.#folder.list(directory))
    return walk(
      { ...this.#folder, list },
      directory,
      this.#job,
      ({ name, path, bytes, stats, error }) => {
        if (bytes && this.#into.isExclusive && this.#folder.includes(path)) {
          const parent = Buffer.from(joinPath(directory, ''))
          changes.push({ type: 'foreign', path, bytes: Buffer.concat([parent, bytes]) })
        }
        if (error && !bytes && !['ENOENT', 'ENOTDIR'].includes(codeOf(error))) throw error
        return stats && !bytes && visit(name, path, stats)
      },
    )
  }
}

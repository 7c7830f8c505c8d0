import { isUtf8 } from 'node:buffer'
import { type BigIntStats, readdirSync, readlinkSync } from 'node:fs'
import { isRaw } from '../../content/unixfs/read-node.js'
import { breathe, stampOf, statOf } from '../io/disk.js'
import { badContent, type Job } from './job.js'
import { hasContent } from './pieces.js'
import { type Form, linkOfKey, type Records } from './records.js'
import { type Entry, type Folding, formOf, joinPath, OWN_PREFIX } from './tree.js'

/** A Linux disk has this at its top, from the start. */
export const OF_THE_DISK = 'lost+found'
const LONGEST_PATH_BYTES = process.platform === 'darwin' ? 1_023 : 4_095

/** One step from what is in the folder to what should be. A `stamp` is that of the copy's own file. */
export type Change =
  | { type: 'put'; path: string; entry: Entry; stamp?: string }
  | { type: 'remove'; path: string; stamp: string }
  | { type: 'remove-folder'; path: string }
  /** Something of the user's. `bytes` is its path if that is not UTF-8. */
  | { type: 'foreign'; path: string; bytes?: Buffer }

export interface ComparisonInit {
  job: Job
  folder: string
  records: Records
  fold: Folding
  /** The folder is a mirror's, and holds nothing else. Otherwise what is the user's stays. */
  isExclusive: boolean
}

/** Compares a folder with a tree, and changes nothing in it. It follows no symbolic link. */
export class Comparison {
  readonly #init: ComparisonInit
  /** What was hashed in this job: the stamp of the file then, and the form that it had. */
  readonly #hashed = new Map<string, string>()
  #changes: Change[] = []
  /** These come last, so that what the old version refers to stays for as long as can be. */
  #leftovers: Change[] = []

  constructor(init: ComparisonInit) {
    this.#init = init
  }

  /** In the order in which to make them. */
  async changes(top: Entry): Promise<Change[]> {
    await this.#compareFolder(top, '', true)
    const changes = this.#changes.concat(this.#leftovers)
    this.#changes = []
    this.#leftovers = []
    return changes
  }

  async #compareFolder(entry: Entry, path: string, exists: boolean): Promise<void> {
    const { job, fold, folder, isExclusive } = this.#init
    const names = exists ? this.#namesIn(path, this.#leftovers) : []
    const onDisk = new Map(names.map((name) => [fold(name), name]))
    for (const [name, child] of entry.children ?? []) {
      await breathe(job.signal)
      const childPath = joinPath(path, name)
      if (Buffer.byteLength(`${folder}/${childPath}`) > LONGEST_PATH_BYTES)
        throw badContent(childPath, 'its path is too long for this system')
      const found = onDisk.get(fold(name))
      onDisk.delete(fold(name))
      if (found !== undefined && found !== name)
        await this.#clear(joinPath(path, found), this.#changes)
      await this.#compare(child, childPath, found === name ? this.#stat(childPath) : undefined)
    }
    for (const name of onDisk.values()) {
      if (path === '' && (name.startsWith(OWN_PREFIX) || name === OF_THE_DISK)) continue
      const from = this.#leftovers.length
      await this.#clear(joinPath(path, name), this.#leftovers)
      if (isExclusive) continue
      const own = this.#leftovers.splice(from).filter(({ type }) => type !== 'foreign')
      for (const change of own) this.#leftovers.push(change)
    }
  }

  async #compare(entry: Entry, path: string, stats: BigIntStats | undefined): Promise<void> {
    if (stats !== undefined && entry.type === 'unknown') return
    const isThere = stats !== undefined && (await this.#isEqual(entry, path, stats))
    if (!isThere) {
      const from = this.#changes.length
      if (stats !== undefined) await this.#clear(path, this.#changes)
      // A file takes another's place in one step, so that a reader never finds the name missing.
      const last = this.#changes[from]
      const replaces = last?.type === 'remove' && last.path === path && entry.type !== 'directory'
      if (replaces) this.#changes[from] = { type: 'put', path, entry, stamp: last.stamp }
      else this.#changes.push({ type: 'put', path, entry })
    }
    if (entry.type === 'directory') await this.#compareFolder(entry, path, isThere)
  }

  async #isEqual(entry: Entry, path: string, stats: BigIntStats): Promise<boolean> {
    const { records, isExclusive } = this.#init
    const [form, placed] = [formOf(entry), records.placed(path)]
    const stamp = stats.isFile() ? stampOf(stats) : undefined
    if (stamp !== undefined && stamp === placed?.stamp) return placed.forms[0] === form
    if (entry.size !== undefined && entry.size !== Number(stats.size)) return false
    if (!(await this.#hasForm(path, stats, form, !isExclusive))) return false
    const isOwn = isExclusive || placed?.forms.includes(form)
    const isRecorded = placed?.forms.length === 1 && placed.forms[0] === form && stamp === undefined
    if (isOwn && !isRecorded) records.setPlaced(path, { forms: [form], stamp })
    return true
  }

  /** Plans the way out for what is at `path`. Nothing is deleted on the word of its stamp alone. */
  async #clear(path: string, changes: Change[]): Promise<void> {
    await breathe(this.#init.job.signal)
    const forms = this.#init.records.placed(path)?.forms ?? []
    const stats = this.#stat(path)
    if (stats === undefined) return
    for (const form of forms) {
      if (!(await this.#hasForm(path, stats, form, false))) continue
      if (form !== 'd') return void changes.push({ type: 'remove', path, stamp: stampOf(stats) })
      for (const name of this.#namesIn(path, changes))
        await this.#clear(joinPath(path, name), changes)
      return void changes.push({ type: 'remove-folder', path })
    }
    changes.push({ type: 'foreign', path })
  }

  async #hasForm(
    path: string,
    stats: BigIntStats,
    form: Form,
    mayFetch: boolean,
  ): Promise<boolean> {
    const absolute = `${this.#init.folder}/${path}`
    if (stats.isDirectory()) return form === 'd'
    if (stats.isSymbolicLink()) return form === `l${readlinkSync(absolute)}`
    const link = stats.isFile() && form[0] === 'f' ? linkOfKey(form.slice(1)) : undefined
    if (link === undefined) return false
    const finding = `${stampOf(stats)} ${form}`
    if (this.#hashed.get(path) === finding) return true
    const file = { link, offset: 0, size: Number(stats.size) }
    const source = mayFetch && !isRaw(link) ? { path } : undefined
    if (!(await hasContent(this.#init.job, absolute, file, source))) return false
    this.#hashed.set(path, finding)
    return true
  }

  /** No content has a name that is not UTF-8, so a mirror plans at once to set those aside. */
  #namesIn(path: string, changes: Change[]): string[] {
    const names: string[] = []
    for (const name of readdirSync(`${this.#init.folder}/${path}`, 'buffer')) {
      if (isUtf8(name)) {
        names.push(`${name}`)
      } else if (this.#init.isExclusive) {
        const bytes = Buffer.concat([Buffer.from(joinPath(path, '')), name])
        changes.push({ type: 'foreign', path: `${bytes}`, bytes })
      }
    }
    return names
  }

  #stat(path: string): BigIntStats | undefined {
    return statOf(`${this.#init.folder}/${path}`)
  }
}

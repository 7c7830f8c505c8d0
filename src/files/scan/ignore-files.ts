import type { BigIntStats } from 'node:fs'
import { readFile, stat } from 'node:fs/promises'
import ignore, { type Ignore } from 'ignore'
import { codeOf, describeFault, isPassing, UnreadableError } from '../io/faults.js'
import { stampOf } from '../io/stamps.js'
import { parentsIn } from './globs.js'

export const IGNORE_FILE = '.ipfsignore'
const LARGEST_BYTES = 1024 * 1024
/** A rebuild deletes the file with all else, and may bring it back after what it names. */
const OUTLASTS_DELETION_MS = 600_000

interface RuleFile {
  path: string
  stamp: string
  rules: Ignore
  /** When its rules end, once the file is gone. */
  lapsesAtMs?: number
}

/** The rules of each `.ipfsignore` in a folder, which mean what they do in a `.gitignore`. */
export class IgnoreFiles {
  /** By the directory that holds the file. */
  readonly #rules = new Map<string, RuleFile>()

  get isEmpty(): boolean {
    return this.#rules.size === 0
  }

  /**
   * @param path Of the directory's file, if it has one. It may be a link, as to `.gitignore`.
   * @param isBare The directory is empty, so a rebuild has yet to begin.
   * @throws If the rules cannot be read. Nothing in the directory may be shared without them.
   */
  async load(directory: string, path: string | undefined, isBare = false): Promise<void> {
    if (path === undefined) {
      const gone = this.#rules.get(directory)
      if (gone && (isBare || gone.lapsesAtMs === undefined)) gone.lapsesAtMs = lapseTime()
      return
    }
    try {
      const stats = await stat(path, { bigint: true })
      const rules = ignore({ ignorecase: false, allowRelativePaths: true })
      rules.add(await readRules(path, stats))
      this.#rules.set(directory, { path, stamp: stampOf(stats), rules })
    } catch (error) {
      if (isPassing(error)) throw error
      throw new UnreadableError(`its ${IGNORE_FILE} cannot be used: ${describeFault(error)}`)
    }
  }

  /** No watcher tells of an edit behind a link. After a true, every directory must be listed anew. */
  async haveChanged(): Promise<boolean> {
    let haveChanged = false
    for (const [directory, file] of this.#rules) {
      const stamp = await stat(file.path, { bigint: true }).then(stampOf, codeOf)
      haveChanged ||= stamp !== file.stamp
      // The old rules hold until `load` has read the new ones.
      file.stamp = stamp
      if (stamp === 'ENOENT') file.lapsesAtMs ??= lapseTime()
      if (performance.now() < (file.lapsesAtMs ?? Infinity)) continue
      this.#rules.delete(directory)
      haveChanged = true
    }
    return haveChanged
  }

  /** The nearest file that has a rule for the path decides. */
  ignores(path: string, isDirectory: boolean): boolean {
    for (const directory of ['', ...parentsIn(path)].reverse()) {
      const inside = path.slice(directory === '' ? 0 : directory.length + 1).normalize()
      const result = this.#rules.get(directory)?.rules.test(isDirectory ? `${inside}/` : inside)
      if (result?.ignored || result?.unignored) return result.ignored
    }
    return false
  }
}

const lapseTime = (): number => performance.now() + OUTLASTS_DELETION_MS

async function readRules(path: string, stats: BigIntStats): Promise<string> {
  if (!stats.isFile()) throw new UnreadableError('it is not a file')
  if (stats.size > LARGEST_BYTES) throw new UnreadableError('it is over 1 MiB')
  const lines = (await readFile(path, 'utf8')).normalize().split(/\r\n?|\n/)
  // A rule that is misread matches nothing, and what it names would be shared.
  const misread = lines.findIndex((line) => /^(?!#).*[\0\uFFFD]/.test(line))
  if (misread >= 0) throw new UnreadableError(`line ${misread + 1} is not UTF-8. Save it as UTF-8`)
  return lines.join('\n')
}

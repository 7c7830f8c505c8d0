import type { BigIntStats } from 'node:fs'
import { readFile, stat } from 'node:fs/promises'
import ignore, { type Ignore } from 'ignore'
import { RecordFile } from '../../runtime/record-file.js'
import { isText, listOf, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { statOf } from '../io/disk.js'
import { codeOf, describeFault, isPassing, UnreadableError } from '../io/faults.js'
import { stampOf } from '../io/stamps.js'
import { joinPath } from '../io/walk.js'
import { parentsIn } from './globs.js'

export const IGNORE_FILE = '.ipfsignore'
const LARGEST_BYTES = 1024 * 1024
const MOST_DELETED = 1_000

const FORMAT = new VersionedJson({
  version: 1,
  maxBytes: Infinity,
  parse: shaped({
    files: listOf<{ directory: string; text: string }>({ directory: isText, text: isText }),
  }),
})

interface RuleFile {
  text: string
  rules: Ignore
  /** Undefined while the file is not known to be there. */
  source?: { path: string; stamp: string }
  /** Set once its directory has been listed without it. */
  absence?: 'found' | 'told'
}

/**
 * The rules of each `.ipfsignore` in a folder, which mean what they do in a `.gitignore`. A rebuild
 * deletes the file with all else, and may bring it back any time after what it names. So its rules
 * hold until another file takes its place, also across a restart.
 */
export class IgnoreFiles {
  /** By the directory that holds the file. */
  readonly #rules = new Map<string, RuleFile>()
  readonly #file = new RecordFile('ignore-rules.json', FORMAT, { files: [] })

  get isEmpty(): boolean {
    return this.#rules.size === 0
  }

  /** @throws {StoreFailedError | StoreDamagedError | StoreVersionError} */
  async restore(stateFolder: string): Promise<void> {
    await this.#file.read(stateFolder)
    for (const { directory, text } of this.#file.value.files)
      this.#rules.set(directory, parsed(text))
  }

  save(): Promise<void> {
    const deleted = [...this.#rules].filter(([, { source }]) => !source)
    for (const [directory] of deleted.slice(0, -MOST_DELETED)) this.#rules.delete(directory)
    const files = [...this.#rules].map(([directory, { text }]) => ({ directory, text }))
    return this.#file.write({ files })
  }

  /**
   * @param path Of the directory's file, if it has one. It may be a link, as to `.gitignore`.
   * @throws If the rules cannot be read. Nothing in the directory may be shared without them.
   */
  async load(directory: string, path: string | undefined): Promise<void> {
    if (path === undefined) {
      const gone = this.#rules.get(directory)
      if (gone?.text.trim())
        Object.assign(gone, { source: undefined, absence: gone.absence ?? 'found' })
      else this.#rules.delete(directory)
      return
    }
    try {
      const stats = await stat(path, { bigint: true })
      const source = { path, stamp: stampOf(stats) }
      this.#rules.set(directory, { ...parsed(await readRules(path, stats)), source })
    } catch (error) {
      if (isPassing(error)) throw error
      throw new UnreadableError(`its ${IGNORE_FILE} cannot be used: ${describeFault(error)}`)
    }
  }

  /** The paths of the deleted files whose rules hold. Each is given once. */
  *newlyDeleted(): Generator<string> {
    for (const [directory, file] of this.#rules) {
      if (file.absence !== 'found') continue
      file.absence = 'told'
      yield joinPath(directory, IGNORE_FILE)
    }
  }

  /** No watcher tells of an edit behind a link. After a true, every directory must be listed anew. */
  async haveChanged(): Promise<boolean> {
    let haveChanged = false
    for (const file of this.#rules.values()) {
      const { source } = file
      if (!source) continue
      const stamp = await stat(source.path, { bigint: true }).then(stampOf, codeOf)
      haveChanged ||= stamp !== source.stamp
      // The old rules hold until `load` has read the new ones.
      source.stamp = stamp
      if (stamp === 'ENOENT' && !statOf(source.path)) file.source = undefined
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

function parsed(text: string): RuleFile {
  return { text, rules: ignore({ ignorecase: false, allowRelativePaths: true }).add(text) }
}

async function readRules(path: string, stats: BigIntStats): Promise<string> {
  if (!stats.isFile()) throw new UnreadableError('it is not a file')
  if (stats.size > LARGEST_BYTES) throw new UnreadableError('it is over 1 MiB')
  const lines = (await readFile(path, 'utf8')).normalize().split(/\r\n?|\n/)
  // A rule that is misread matches nothing, and what it names would be shared.
  const misread = lines.findIndex((line) => /^(?!#).*[\0\uFFFD]/.test(line))
  if (misread >= 0) throw new UnreadableError(`line ${misread + 1} is not UTF-8. Save it as UTF-8`)
  return lines.join('\n')
}

import { realpathSync, statSync } from 'node:fs'
import { realpath, stat } from 'node:fs/promises'
import { basename, dirname, isAbsolute, posix, relative, resolve, sep } from 'node:path'
import picomatch from 'picomatch'
import { POOLED } from '../io/disk.js'
import { isPassing, UnshareableError } from '../io/faults.js'
import { listDirectory } from '../io/reading.js'
import type { Folder, Listed } from '../io/walk.js'

/** `posix` makes `[!a]` a negation, and the `s` flag lets a wildcard match a line break. */
const GLOB_RULES = {
  dot: true,
  nonegate: true,
  noextglob: true,
  keepQuotes: true,
  fastpaths: false,
  posix: true,
  flags: 's',
}

interface SelectionOptions {
  /** Also share what starts with a dot. */
  hidden?: boolean
  /** Globs. One with no `/` before its end matches a name at any depth; others match the path. */
  exclude?: readonly string[]
  /** Real, absolute paths that are never shared. */
  privatePaths?: readonly string[]
  /** A name that starts with one of these is never shared, wherever it is. */
  privatePrefixes?: readonly string[]
}

interface Exclusion {
  glob: string
  matches(path: string): boolean
  wasUsed: boolean
}

/**
 * Knows where a folder is, and decides what in it is left out on purpose. Leaving out a directory
 * leaves out all of it. A single file is its directory, with all else left out.
 */
export class Selection implements Folder {
  /** As the user gave it, made absolute. Its links are not resolved. */
  readonly path: string
  /** The real path that it led to at the last `locate`. */
  folder: string
  /** If the path leads to a file, its name in `folder`. It never turns into a whole folder. */
  onlyFile: string | undefined
  /** Not normalized: to the system, `link/..` is the parent of the link's target. */
  readonly #typedPath: string
  readonly #hidden: boolean
  readonly #exclusions: Exclusion[]
  readonly #privatePaths: Set<string>
  /** Where the path must not come to lead. A user may choose to keep state above the folder. */
  readonly #forbidden: string[]
  readonly #privatePrefixes: readonly string[]
  #identity: string | undefined

  /** @throws If `path` leads nowhere. */
  constructor(path: string, options: SelectionOptions = {}) {
    this.path = resolve(path)
    this.#typedPath = isAbsolute(path) ? path : process.cwd() + sep + path
    const real = realpathSync.native(path)
    const isFile = statSync(real).isFile()
    this.folder = isFile ? dirname(real) : real
    this.onlyFile = isFile ? basename(real) : undefined
    this.#hidden = isFile || (options.hidden ?? false)
    const folderPaths = [this.folder, this.path]
    this.#exclusions = (options.exclude ?? []).map((glob) => exclusionOf(glob, folderPaths))
    this.#privatePaths = new Set(options.privatePaths)
    this.#forbidden = [...this.#privatePaths].filter((path) => !isWithin(this.folder, path))
    this.#privatePrefixes = options.privatePrefixes ?? []
  }

  /**
   * Follows the path anew, and says whether it leads to another directory than before.
   *
   * @throws If it leads to none that may be shared.
   */
  async locate(): Promise<boolean> {
    const { folder, onlyFile, identity } = await this.#find()
    const hasMoved = identity !== this.#identity
    this.folder = folder
    this.onlyFile = onlyFile
    this.#identity = identity
    return hasMoved
  }

  /** Whether `locate` would find another directory, or none. */
  hasMoved(): Promise<boolean> {
    return this.#find().then(
      ({ identity }) => identity !== this.#identity,
      (error) => !isPassing(error),
    )
  }

  /** `path` is relative to the folder, with `/` between names. */
  includes(path: string): boolean {
    if (this.onlyFile !== undefined && path !== this.onlyFile) return false
    const name = posix.basename(path)
    const exclusions = this.#exclusions.filter(({ matches }) => matches(path.normalize()))
    for (const exclusion of exclusions) exclusion.wasUsed = true
    if (exclusions.length > 0 || (name.startsWith('.') && !this.#hidden)) return false
    if (this.#privatePrefixes.some((prefix) => name.startsWith(prefix))) return false
    return !this.#privatePaths.has(this.absolute(path))
  }

  /** Whether a link leads to, or through, something in the folder that is left out on purpose. */
  async leavesOutTargetOf(path: string, target: string): Promise<boolean> {
    const named = resolve(this.absolute(path), '..', target)
    const reached = await realpath(named).catch(() => named)
    return [named, reached].some((absolutePath) => {
      const names = relative(this.folder, absolutePath).split(sep)
      if (names[0] === '' || names[0] === '..') return false
      return names.some((_, last) => !this.includes(names.slice(0, last + 1).join('/')))
    })
  }

  /** The names in a directory. That of a single file need not be readable, and may be large. */
  async list(directory: string): Promise<Listed[]> {
    if (this.onlyFile !== undefined) return [{ name: this.onlyFile, calls: POOLED }]
    return listDirectory(this.absolute(directory))
  }

  absolute(path: string): string {
    // Not `join`, which would spend longer on tidying these than the system does on opening them.
    if (path === '') return this.folder
    return this.folder + (this.folder.endsWith(sep) ? '' : sep) + path.replaceAll('/', sep)
  }

  /** The globs that have matched nothing so far, and so may be mistyped. */
  unusedGlobs(): string[] {
    return this.#exclusions.filter(({ wasUsed }) => !wasUsed).map(({ glob }) => glob)
  }

  async #find(): Promise<{ folder: string; onlyFile: string | undefined; identity: string }> {
    const real = await realpath(this.#typedPath)
    const onlyFile = this.onlyFile && basename(real)
    if (onlyFile && !(await stat(real)).isFile()) throw new UnshareableError('it is not a file')
    const folder = onlyFile ? dirname(real) : real
    const stats = await stat(folder, { bigint: true })
    if (!stats.isDirectory()) throw new UnshareableError('it is not a directory')
    if (this.#forbidden.some((path) => isWithin(folder, path))) {
      throw new UnshareableError("it holds softstate's own state")
    }
    return { folder, onlyFile, identity: `${stats.dev} ${stats.ino} ${real}` }
  }
}

function isWithin(path: string, directory: string): boolean {
  return (path + sep).startsWith(directory + sep)
}

/** A shell completes a path from where the user stands, so it may start with the folder's own. */
function exclusionOf(glob: string, folderPaths: string[]): Exclusion {
  const fromTheTop = [...glob.matchAll(/\//g)]
    .filter(({ index }) => folderPaths.includes(resolve(glob.slice(0, index + 1))))
    .map(({ index }) => glob.slice(index))
  const matchers = [glob, ...fromTheTop].map(compileGlob)
  return { glob, matches: (path) => matchers.some((matches) => matches(path)), wasUsed: false }
}

function compileGlob(glob: string): (path: string) => boolean {
  // An accented letter has two spellings, and a keyboard and a file system may not agree.
  const trimmed = glob.normalize().replace(/\/+$/, '')
  const pattern = trimmed.replace(/^\.?\//, '') || '**'
  // To picomatch these are parts of a regular expression. In a name they are only text.
  const escaped = pattern.replace(/(?<!\\)[()|]/g, '\\$&')
  const isMatch = picomatch(escaped, GLOB_RULES)
  return (path) => {
    const subject = trimmed.includes('/') ? path : posix.basename(path)
    return subject === pattern || isMatch(subject)
  }
}

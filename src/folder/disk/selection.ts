import { join, posix, relative, resolve, sep } from 'node:path'
import picomatch from 'picomatch'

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
  /** How the user wrote the folder. A glob that leads through it also counts from the folder. */
  typedAs?: string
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

/** Decides what in a folder is left out on purpose. Leaving out a directory leaves out all of it. */
export class Selection {
  /** Real and absolute. */
  readonly folder: string
  readonly #hidden: boolean
  readonly #exclusions: Exclusion[]
  readonly #privatePaths: Set<string>
  readonly #privatePrefixes: readonly string[]

  constructor(folder: string, options: SelectionOptions = {}) {
    this.folder = folder
    this.#hidden = options.hidden ?? false
    const folderPaths = [folder, resolve(options.typedAs ?? folder)]
    this.#exclusions = (options.exclude ?? []).map((glob) => exclusionOf(glob, folderPaths))
    this.#privatePaths = new Set(options.privatePaths?.map((path) => this.#inside(path)))
    this.#privatePrefixes = options.privatePrefixes ?? []
  }

  /** `path` is relative to the folder, with `/` between names. */
  includes(path: string): boolean {
    const name = posix.basename(path)
    const exclusions = this.#exclusions.filter(({ matches }) => matches(path.normalize()))
    for (const exclusion of exclusions) exclusion.wasUsed = true
    if (exclusions.length > 0 || (name.startsWith('.') && !this.#hidden)) return false
    if (this.#privatePrefixes.some((prefix) => name.startsWith(prefix))) return false
    return !this.#privatePaths.has(path)
  }

  absolute(path: string): string {
    return join(this.folder, path)
  }

  /** The globs that have matched nothing so far, and so may be mistyped. */
  unusedGlobs(): string[] {
    return this.#exclusions.filter(({ wasUsed }) => !wasUsed).map(({ glob }) => glob)
  }

  #inside(absolutePath: string): string {
    return relative(this.folder, absolutePath).split(sep).join('/')
  }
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

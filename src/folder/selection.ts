import { isAbsolute, join, posix, relative, sep } from 'node:path'
import picomatch from 'picomatch'

export interface SelectionOptions {
  /** Also share what starts with a dot. */
  hidden?: boolean
  /** Globs. One with no `/` before its end matches a name at any depth; others match the path. */
  exclude?: readonly string[]
  /** Real, absolute paths that are never shared. */
  privatePaths?: readonly string[]
  /** Names that are never shared, wherever they are. */
  privateNames?: readonly string[]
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
  readonly #privateNames: Set<string>

  constructor(folder: string, options: SelectionOptions = {}) {
    this.folder = folder
    this.#hidden = options.hidden ?? false
    this.#exclusions = (options.exclude ?? []).map((glob) => this.#compile(glob))
    this.#privatePaths = new Set(options.privatePaths?.map((path) => this.#inside(path)))
    this.#privateNames = new Set(options.privateNames)
  }

  /** `path` is relative to the folder, with `/` between names. */
  includes(path: string): boolean {
    const name = posix.basename(path)
    const exclusions = this.#exclusions.filter(({ matches }) => matches(path.normalize()))
    for (const exclusion of exclusions) exclusion.wasUsed = true
    if (exclusions.length > 0 || (name.startsWith('.') && !this.#hidden)) return false
    return !this.#privatePaths.has(path) && !this.#privateNames.has(name)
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

  #compile(glob: string): Exclusion {
    const isFullPath = isAbsolute(glob) && glob.startsWith(this.folder + sep)
    // An accented letter has two spellings, and a keyboard and a file system may not agree.
    const pattern = (isFullPath ? `/${this.#inside(glob)}` : glob).normalize().replace(/\/+$/, '')
    const isAnchored = pattern.includes('/')
    // The `s` flag lets a wildcard match a line break in a name.
    const options = { dot: true, nonegate: true, flags: 's' }
    const isMatch = picomatch(pattern.replace(/^\.?\//, '') || '**', options)
    const matches = (path: string): boolean => isMatch(isAnchored ? path : posix.basename(path))
    return { glob, matches, wasUsed: false }
  }
}

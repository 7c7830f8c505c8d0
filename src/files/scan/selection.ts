import { realpathSync, statSync } from 'node:fs'
import { realpath, stat } from 'node:fs/promises'
import { basename, dirname, isAbsolute, posix, relative, resolve, sep } from 'node:path'
import type { Modes } from '../../content/unixfs/modes.js'
import { type Calls, callsFor, POOLED } from '../io/disk.js'
import { isPassing, UnshareableError } from '../io/faults.js'
import { isMountPoint, isWithin, mountsWithin } from '../io/mounts.js'
import { listDirectory } from '../io/reading.js'
import { type Folder, joinPath, type Listed } from '../io/walk.js'
import { Glob, parentsIn } from './globs.js'
import { IGNORE_FILE, IgnoreFiles } from './ignore-files.js'
import { MountPoints } from './mount-points.js'
import { OwnLogs } from './own-logs.js'

const MOST_HIDDEN_NAMES = 100

/** What the user may not expect to be shared, or to be left out. */
export type SelectionEvent =
  | { type: 'skipped'; path: string; reason: string }
  /** A link is never followed, but its text shows a path outside the folder. */
  | { type: 'outside-link'; path: string; target: string }
  /** A link leads to something hidden or excluded, so for a reader it leads nowhere. */
  | { type: 'dangling-link'; path: string; target: string }
  /** It was shared, and cannot be read. The root has it as it was, so mirrors keep their copies. */
  | { type: 'unreadable'; path: string; reason: string }
  /** The rules of that `.ipfsignore` still hold. */
  | { type: 'deleted-ignore-file'; path: string }
  | { type: 'unused-exclude'; glob: string }
  | { type: 'unused-include'; glob: string }
  /** What is left out only for its dot: the first path of each name, up to a hundred names. */
  | { type: 'hidden'; paths: string[] }
  /** Only its owner may read any of the files, and so it will be with their copies. */
  | { type: 'owner-only' }

export interface SelectionSettings {
  /** Also share names that start with a dot. */
  hidden?: boolean
  /** Globs of the hidden names to share. */
  include?: readonly string[]
  /** Globs of what to leave out, whatever lets it in. */
  exclude?: readonly string[]
  /** Record which entries are executable or owner-only, only the first, or neither. Default: `'all'`. */
  modes?: Modes
}

interface SelectionOptions extends SelectionSettings {
  /** Real, absolute paths that are never shared. */
  privatePaths?: readonly string[]
  /** A name that starts with one of these is never shared, wherever it is. */
  privatePrefixes?: readonly string[]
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
  /** The way to read all that is in the folder, if no other mount is. */
  calls: Calls | undefined
  readonly modes: Modes
  readonly ownLogs = new OwnLogs()
  readonly ignoreFiles = new IgnoreFiles()
  readonly mountPoints = new MountPoints()
  /** The first path of each name that was left out only for its dot, up to a hundred names. */
  readonly hiddenPaths = new Map<string, string>()
  /** Not normalized: to the system, `link/..` is the parent of the link's target. */
  readonly #typedPath: string
  readonly #hidden: boolean
  readonly #inclusions: Glob[]
  readonly #exclusions: Glob[]
  readonly #privatePaths: Set<string>
  /** Where the path must not come to lead. A user may choose to keep state above the folder. */
  readonly #forbidden: string[]
  readonly #privatePrefixes: readonly string[]
  #identity: string | undefined
  #mounts: Map<string, string> | undefined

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
    this.#inclusions = (options.include ?? []).map((glob) => new Glob(glob, folderPaths))
    this.#exclusions = (options.exclude ?? []).map((glob) => new Glob(glob, folderPaths))
    this.modes = options.modes ?? 'all'
    this.#privatePaths = new Set(options.privatePaths)
    this.#forbidden = [...this.#privatePaths].filter((path) => !isWithin(this.folder, path))
    this.#privatePrefixes = options.privatePrefixes ?? []
  }

  /** Reads what earlier runs found out about the folder. It needs no lock, and writes nothing. */
  async restore(stateFolder: string): Promise<void> {
    for (const part of [this.ownLogs, this.ignoreFiles, this.mountPoints])
      await part.restore(stateFolder)
  }

  /**
   * Follows the path anew, and says whether it leads to another directory, mounts or rules than before.
   *
   * @throws If it leads to none that may be shared.
   */
  async locate(): Promise<boolean> {
    const { folder, onlyFile, identity, mounts } = await this.#find()
    const isOneDisk = mounts && [...mounts.keys()].every((path) => path === folder)
    this.calls = isOneDisk ? await callsFor(folder) : undefined
    const hasMoved = (await this.ignoreFiles.haveChanged()) || identity !== this.#identity
    this.folder = folder
    this.onlyFile = onlyFile
    this.#identity = identity
    this.#mounts = mounts
    return hasMoved
  }

  /** Whether `locate` would find another directory, or none. */
  hasMoved(): Promise<boolean> {
    return this.#find().then(
      ({ identity }) => identity !== this.#identity,
      (error) => !isPassing(error),
    )
  }

  /**
   * Call it before a directory is listed. It goes by the mounts of the last `locate`.
   *
   * @param allowEmpty The folder itself may be a bare mount point.
   * @throws {UnmountedError} For the bare mount point of a disk that was shared.
   */
  requireMounted(directory: string, allowEmpty = false): Promise<void> {
    const path = this.absolute(directory)
    const mayBeBare = allowEmpty && directory === ''
    return this.mountPoints.check(path, isMountPoint(path, this.#mounts), mayBeBare)
  }

  /** Whether it is shared as a file or as a directory. `path` is relative, with `/` between names. */
  includes(path: string): boolean {
    return !this.#isExcluded(path) && (this.includesAs(path, false) || this.includesAs(path, true))
  }

  includesAs(path: string, isDirectory: boolean): boolean {
    if (this.#isHidden(path, isDirectory)) return false
    return this.ignoreFiles.isEmpty || !this.ignoreFiles.ignores(path, isDirectory)
  }

  /** The rule that leaves out this path, or a folder above it. The disk is not asked whether it exists. */
  ruleAgainst(path: string): string | undefined {
    if (this.onlyFile !== undefined || path === '' || path.split('/').includes('..'))
      return undefined
    const first = [...parentsIn(path), path].find((each) => each !== '' && !this.includes(each))
    if (first === undefined) return undefined
    const glob = this.#exclusions.find((each) => each.matches(first))
    if (glob) return `${first} matches the excluded ${glob.text}`
    if (this.#isExcluded(first)) return `${first} is softstate's own state or log`
    return `${first} is ${this.#isHidden(first, true) ? 'a hidden name' : `listed in a ${IGNORE_FILE}`}`
  }

  /** Undefined for a link that stays in the folder, and leads to or through nothing that is left out. */
  async remarkOnLink(path: string, target: string): Promise<SelectionEvent | undefined> {
    if (posix.isAbsolute(target) || posix.join(path, '..', target).split('/')[0] === '..')
      return { type: 'outside-link', path, target }
    const named = resolve(this.absolute(path), '..', target)
    const reached = await realpath(named).catch(() => named)
    const isDangling = [named, reached].some((absolutePath) => {
      const names = relative(this.folder, absolutePath).split(sep)
      if (names[0] === '' || names[0] === '..') return false
      return names.some((_, last) => !this.includes(names.slice(0, last + 1).join('/')))
    })
    return isDangling ? { type: 'dangling-link', path, target } : undefined
  }

  /** The names in a directory. That of a single file need not be readable, and may be large. */
  async list(directory: string): Promise<Listed[]> {
    if (this.onlyFile !== undefined) return [{ name: this.onlyFile, calls: POOLED }]
    const listed = await listDirectory(this.absolute(directory), this.calls)
    const dotted = listed.map(({ name }) => name).filter((name) => name.startsWith('.'))
    const rules = dotted.includes(IGNORE_FILE) ? joinPath(directory, IGNORE_FILE) : undefined
    await this.ignoreFiles.load(directory, rules && this.absolute(rules))
    for (const name of dotted) if (name !== IGNORE_FILE) this.#noteIfHidden(name, directory)
    return listed
  }

  absolute(path: string): string {
    // Not `join`, which would spend longer on tidying these than the system does on opening them.
    if (path === '') return this.folder
    return this.folder + (this.folder.endsWith(sep) ? '' : sep) + path.replaceAll('/', sep)
  }

  /** The globs that have matched nothing so far, and so may be mistyped. */
  unusedGlobs(of: 'include' | 'exclude' = 'exclude'): string[] {
    const globs = of === 'exclude' ? this.#exclusions : this.#hidden ? [] : this.#inclusions
    return globs.filter(({ wasUsed }) => !wasUsed).map(({ text }) => text)
  }

  #isExcluded(path: string): boolean {
    if (this.onlyFile !== undefined && path !== this.onlyFile) return true
    if (this.#exclusions.filter((glob) => glob.matches(path)).length > 0) return true
    const name = posix.basename(path)
    if (this.#privatePrefixes.some((prefix) => name.startsWith(prefix))) return true
    return this.#privatePaths.has(this.absolute(path))
  }

  /** A glob lets in the hidden name that it matches, or what it matches inside a hidden directory. */
  #isHidden(path: string, isDirectory: boolean): boolean {
    const lastDot = `/${path}`.lastIndexOf('/.')
    if (this.#hidden || lastDot < 0) return false
    const paths = [...parentsIn(path), path].filter(({ length }) => length > lastDot)
    const matching = this.#inclusions.filter((glob) => paths.some((each) => glob.matches(each)))
    if (matching.length > 0) return false
    return !isDirectory || !this.#inclusions.some((glob) => glob.leadsThrough(path))
  }

  #noteIfHidden(name: string, directory: string): void {
    if (this.hiddenPaths.has(name) || this.hiddenPaths.size >= MOST_HIDDEN_NAMES) return
    const path = joinPath(directory, name)
    const isChosen = this.#isExcluded(path) || this.ignoreFiles.ignores(path, true)
    if (!isChosen && this.#isHidden(path, true)) this.hiddenPaths.set(name, path)
  }

  async #find() {
    const real = await realpath(this.#typedPath)
    const onlyFile = this.onlyFile && basename(real)
    if (onlyFile && !(await stat(real)).isFile()) throw new UnshareableError('it is not a file')
    const folder = onlyFile ? dirname(real) : real
    const stats = await stat(folder, { bigint: true })
    if (!stats.isDirectory()) throw new UnshareableError('it is not a directory')
    if (this.#forbidden.some((path) => isWithin(folder, path))) {
      throw new UnshareableError("it holds softstate's own state")
    }
    const mounts = onlyFile ? new Map<string, string>() : mountsWithin(folder)
    const identity = `${stats.dev} ${stats.ino} ${real} ${[...(mounts ?? [])]}`
    return { folder, onlyFile, identity, mounts }
  }
}

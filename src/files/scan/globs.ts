import { posix, resolve } from 'node:path'
import picomatch from 'picomatch'

/** `posix` makes `[!a]` a negation, and the `s` flag lets a wildcard match a line break. */
const GLOB_RULES = {
  nonegate: true,
  noextglob: true,
  keepQuotes: true,
  fastpaths: false,
  posix: true,
  flags: 's',
}

type Matcher = (path: string) => boolean

/** One with no `/` before its end matches a name at any depth. Others match the path from the top. */
export class Glob {
  readonly text: string
  /** One that has matched nothing may be mistyped. */
  wasUsed = false
  readonly #matchers: Matcher[]
  readonly #ofParents: Matcher[]

  /** @param folderPaths A shell completes a path from where the user stands, so it may start with one. */
  constructor(text: string, folderPaths: string[]) {
    this.text = text
    const fromTheTop = parentsIn(text)
      .filter((parent) => folderPaths.includes(resolve(`${parent}/`)))
      .map((parent) => text.slice(parent.length))
    const spellings = [text, ...fromTheTop]
    this.#matchers = spellings.map((glob) => compile(glob, true))
    const parents = spellings.flatMap((glob) => parentsIn(glob.replace(/^\.?\//, '')))
    this.#ofParents = parents.map((parent) => compile(`/${parent}`, false))
  }

  matches(path: string): boolean {
    const isMatch = this.#matchers.some((matches) => matches(path.normalize()))
    this.wasUsed ||= isMatch
    return isMatch
  }

  /** Whether it names `directory` on the way to something. A wildcard names no hidden one. */
  leadsThrough(directory: string): boolean {
    return this.#ofParents.some((matches) => matches(directory.normalize()))
  }
}

/** What comes before each `/`. */
export function parentsIn(path: string): string[] {
  return [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index))
}

function compile(glob: string, dot: boolean): Matcher {
  // An accented letter has two spellings, and a keyboard and a file system may not agree.
  const trimmed = glob.normalize().replace(/\/+$/, '')
  const pattern = trimmed.replace(/^\.?\//, '') || '**'
  // To picomatch these are parts of a regular expression. In a name they are only text.
  const escaped = pattern.replace(/(?<!\\)[()|]/g, '\\$&')
  const isMatch = picomatch(escaped, { ...GLOB_RULES, dot })
  return (path) => {
    const subject = trimmed.includes('/') ? path : posix.basename(path)
    return subject === pattern || isMatch(subject)
  }
}

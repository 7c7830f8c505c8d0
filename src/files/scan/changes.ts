import { childPath } from './tree.js'

/** What to look at again: all of something, or only the named parts of a directory. */
export type Changes = 'all' | Map<string, Changes>

/** Adds `path` (`''` is the folder itself), and returns the changes, which may be a new object. */
export function withChange(changes: Changes | undefined, path: string): Changes {
  if (changes === 'all' || path === '') return 'all'
  const [name, ...below] = path.split('/')
  const parts = changes ?? new Map<string, Changes>()
  return parts.set(name, withChange(parts.get(name), below.join('/')))
}

export function changesAt(paths: Iterable<string>): Changes {
  let changes: Changes = new Map()
  for (const path of paths) changes = withChange(changes, path)
  return changes
}

/** The paths that `changes` names. Each stands for all that is below it. */
export function* pathsOf(changes: Changes, path = ''): Generator<string> {
  if (changes === 'all') yield path
  else for (const [name, below] of changes) yield* pathsOf(below, childPath(path, name))
}

/** Whether a scan of `changes` looks at `path`. */
export function covers(changes: Changes | undefined, path: string): boolean {
  if (changes === 'all' || changes === undefined) return changes === 'all'
  const [name, ...below] = path.split('/')
  return below.length === 0 ? changes.has(name) : covers(changes.get(name), below.join('/'))
}

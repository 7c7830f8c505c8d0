/** What to look at again: all of something, or only the named parts of a directory. */
export type Changes = 'all' | Map<string, Changes>

/** Adds `path` (`''` is the folder itself), and returns the changes, which may be a new object. */
export function withChange(changes: Changes | undefined, path: string): Changes {
  if (changes === 'all' || path === '') return 'all'
  const [name, ...below] = path.split('/')
  const parts = changes ?? new Map<string, Changes>()
  return parts.set(name, withChange(parts.get(name), below.join('/')))
}

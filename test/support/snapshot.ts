import { createHash } from 'node:crypto'
import { lstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs'
import { join } from 'node:path'

/** Bytes that do not repeat, the same for the same seed. */
export const noise = (bytes: number, seed = 0): Buffer =>
  createHash('shake128', { outputLength: bytes }).update(`${seed}`).digest()

/** Each file's digest (or text, if short), each link's target and each empty folder, by path. */
export function snapshot(folder: string, { own = true } = {}): Record<string, string> {
  function entriesAt(path: string): Array<[string, string]> {
    const absolute = join(folder, path)
    const stats = lstatSync(absolute)
    if (stats.isSymbolicLink()) return [[path, `-> ${readlinkSync(absolute)}`]]
    if (!stats.isDirectory()) return [[path, summary(readFileSync(absolute))]]
    const names = readdirSync(absolute).filter((name) => own || !name.startsWith('.softstate-'))
    if (names.length === 0 && path !== '') return [[path, 'an empty folder']]
    return names.flatMap((name) => entriesAt(join(path, name)))
  }
  return Object.fromEntries(entriesAt(''))
}

export const summaries = (files: Record<string, string | Uint8Array>): Record<string, string> =>
  Object.fromEntries(
    Object.entries(files).map(([path, data]) => [path, summary(Buffer.from(data))]),
  )

const summary = (bytes: Buffer): string =>
  bytes.length < 40 ? `${bytes}` : createHash('sha256').update(bytes).digest('hex')

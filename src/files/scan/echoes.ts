import { cidOf } from '../../content/unixfs/block.js'
import { readEnd } from '../io/reading.js'
import type { Selection } from './selection.js'
import { compareTrees, type DirectoryNode } from './tree.js'

const ROUNDS = 3
const ANSWER_WITHIN_MS = 10_000
const MOST_FILES = 8
const END_BYTES = 16 * 1024

/**
 * Finds files that something writes each new root into. Such a file makes the next root, without
 * end. It is one only if nothing else changes, several times running, right after a root.
 */
export class Echoes {
  /** They stay here for the whole run. */
  readonly paths = new Set<string>()
  readonly #selection: Selection
  readonly #answerWithinMs: number
  #rootAtMs = -Infinity
  #rounds = 0

  constructor(selection: Selection, settleMs: number) {
    this.#answerWithinMs = ANSWER_WITHIN_MS + settleMs
    this.#selection = selection
  }

  /** The paths that have proved to be echoes. If there are none, `next` is published now. */
  async find(before: DirectoryNode | undefined, next: DirectoryNode): Promise<string[]> {
    if (before?.link.id === next.link.id) return []
    const come = before ? compareTrees(before, next).come : []
    const paths = come.filter(({ kind }) => kind !== 'directory').map(({ path }) => path)
    const isEcho = before && (await this.#allRepeat(String(cidOf(before.link)), paths))
    this.#rootAtMs = performance.now()
    this.#rounds = isEcho ? this.#rounds + 1 : 0
    if (this.#rounds < ROUNDS) return []
    this.#rounds = 0
    for (const path of paths) this.paths.add(path)
    return paths
  }

  async #allRepeat(root: string, paths: string[]): Promise<boolean> {
    if (performance.now() - this.#rootAtMs > this.#answerWithinMs) return false
    if (paths.length === 0 || paths.length > MOST_FILES) return false
    for (const path of paths) {
      const end = await readEnd(this.#selection.absolute(path), END_BYTES).catch(() => undefined)
      if (!end?.includes(root)) return false
    }
    return true
  }
}

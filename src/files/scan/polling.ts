import { readlink } from 'node:fs/promises'
import { Loop } from '../../runtime/loop.js'
import { isPassing } from '../io/faults.js'
import { namedStampOf } from '../io/stamps.js'
import { restAfterWalk, walk } from '../io/walk.js'
import type { Selection } from './selection.js'
import type { ServedVersion } from './served-version.js'
import type { DirectoryNode } from './tree.js'

interface PollOptions {
  selection: Selection
  served: ServedVersion
  /** The shortest rest between two rounds. */
  intervalMs: number
  signal: AbortSignal
  /** `''` is the folder itself. */
  onDifference(path: string): void
}

/**
 * Looks for the changes that no watcher is told of: a write through a hard link, a memory map or
 * another machine, a swapped parent, a link that leads elsewhere. It reads no file, and ends on abort.
 */
export async function pollForChanges(options: PollOptions): Promise<void> {
  const { selection, served, intervalMs, signal, onDifference } = options
  const ofPath = new Loop({ signal, firstDelayMs: intervalMs }, async () => {
    if (!served.tree || (await selection.hasMoved())) onDifference('')
    return intervalMs
  })
  const restAfter = (tookMs: number) => Math.max(intervalMs, restAfterWalk(tookMs, served.files))
  const ofEntries = new Loop({ signal, firstDelayMs: restAfter(0) }, async () => {
    const startMs = performance.now()
    if (served.tree) await compare(served.tree, options)
    return restAfter(performance.now() - startMs)
  })
  await Promise.all([ofPath.done, ofEntries.done])
}

async function compare(directory: DirectoryNode, options: PollOptions): Promise<void> {
  const { selection, signal, onDifference } = options
  const known = directory.children.keys()
  await walk(selection, directory.path, { signal, known }, async ({ name, path, stats, error }) => {
    const node = directory.children.get(name)
    if (node?.kind === 'skipped' || (error ? isPassing(error) : !stats)) return
    if (node?.kind === 'directory' && stats?.isDirectory()) return compare(node, options)
    const isSame =
      node?.kind === 'symlink'
        ? node.target === (await readlink(selection.absolute(path)).catch(() => undefined))
        : node?.kind === 'file' && stats && node.stamp === namedStampOf(path, stats)
    if (!isSame) onDifference(path)
  }).catch((error) => isPassing(error) || onDifference(directory.path))
}

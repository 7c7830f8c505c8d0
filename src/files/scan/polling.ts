import { lstat, readdir, readlink } from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { LONGEST_TIMER_MS } from '@softstate/core/internal'
import { isPassing } from '../io/faults.js'
import { stampOf } from './file-index.js'
import type { Selection } from './selection.js'
import { childPath, type DirectoryNode, nodesOf, type TreeNode } from './tree.js'

/** A round is followed by a rest this many times as long, so a large folder costs no more. */
const REST_PER_WORK = 50

interface PatrolOptions {
  selection: Selection
  /** The shortest rest between two rounds. */
  intervalMs: number
  signal: AbortSignal
  tree(): DirectoryNode | undefined
  /** `''` is the folder itself. */
  onDifference(path: string): void
}

/**
 * Looks for the changes that no watcher is told of: a write through a hard link, a memory map or
 * another machine, a swapped parent, a link that leads elsewhere. It reads no file, and ends on abort.
 */
export async function patrol(options: PatrolOptions): Promise<void> {
  const { selection, signal, tree, onDifference } = options
  await Promise.all([
    repeat(options, 0, async () => {
      if (!tree() || (await selection.hasMoved())) onDifference('')
    }),
    repeat(options, REST_PER_WORK, async () => {
      for (const node of nodesOf(tree())) {
        if (signal.aborted) return
        const paths = await differences(node, selection).catch((error) =>
          isPassing(error) ? [] : [node.path],
        )
        for (const path of paths) onDifference(path)
      }
    }),
  ])
}

async function repeat(
  { intervalMs, signal }: PatrolOptions,
  restPerWork: number,
  round: () => Promise<void>,
): Promise<void> {
  for (let restMs = intervalMs; ; ) {
    await sleep(Math.min(restMs, LONGEST_TIMER_MS), undefined, { signal }).catch(() => {})
    if (signal.aborted) return
    const startMs = performance.now()
    await round()
    restMs = Math.max(intervalMs, (performance.now() - startMs) * restPerWork)
  }
}

async function differences(node: TreeNode, selection: Selection): Promise<string[]> {
  const absolutePath = selection.absolute(node.path)
  switch (node.kind) {
    case 'directory':
      if (selection.onlyFile !== undefined) return []
      return (await readdir(absolutePath))
        .filter((name) => !node.children.has(name))
        .map((name) => childPath(node.path, name))
        .filter((path) => selection.includes(path))
    case 'file': {
      const stats = await lstat(absolutePath, { bigint: true })
      return stampOf(node.path, stats) === node.stamp ? [] : [node.path]
    }
    case 'symlink':
      return (await readlink(absolutePath)) === node.target ? [] : [node.path]
    case 'skipped':
      return []
  }
}

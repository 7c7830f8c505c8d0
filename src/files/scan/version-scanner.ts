import { setTimeout as sleep } from 'node:timers/promises'
import {
  describeFault,
  isPassing,
  isShortage,
  RestlessError,
  UnshareableError,
} from '../io/faults.js'
import type { ChangeQueue, Work } from './change-queue.js'
import { covers, withChange } from './changes.js'
import { Echoes } from './echoes.js'
import type { FileIndex } from './file-index.js'
import { Scanner, type ScanProgress } from './scanner.js'
import type { Selection } from './selection.js'
import { compareTrees, type DirectoryNode, nodeAt } from './tree.js'

const FIRST_WAIT_MS = 100
const LONGEST_HOLD_MS = 2_000
/** A deploy's two renames leave a moment with no folder, and most faults are gone at once. */
const QUIET_HOLDS = 2
/** About three seconds. Past that, one bad sector would stop every other change. */
const MOST_HOLDS_FOR_ENTRIES = 5
const LONGEST_STUCK_WAIT_MS = 60_000
const NO_PROGRESS = { files: 0, hashedFiles: 0, hashedBytes: 0 }

type Fault = [path: string, error: unknown]
type Scan = { tree: DirectoryNode; faults: Fault[] }

interface VersionScannerOptions {
  selection: Selection
  queue: ChangeQueue
  signal: AbortSignal
  onDirectory(path: string): void
  onDelay(reason: string): void
}

/** Scans until it has a tree that may be published. A passing fault never removes anything from it. */
export class VersionScanner {
  progress: ScanProgress & { isScanning: boolean } = { ...NO_PROGRESS, isScanning: false }
  lastScanMs = 0
  readonly #options: VersionScannerOptions
  readonly #echoes: Echoes
  #heldBy: Fault | undefined
  /** Entries that a version went out without reading. */
  #stuck = new Map<string, unknown>()
  #stuckWaitMs = FIRST_WAIT_MS

  constructor(options: VersionScannerOptions) {
    this.#options = options
    this.#echoes = new Echoes(options.selection, options.queue.settleMs)
  }

  get delayedBy(): string | undefined {
    const [firstStuck] = this.#stuck
    const fault = this.#heldBy ?? firstStuck
    return fault && `${fault[0] || 'the folder'}: ${describeFault(fault[1])}`
  }

  isStuck(path: string): boolean {
    return this.#stuck.has(path)
  }

  /** @throws When the folder is gone, or on abort. */
  async next(
    before: DirectoryNode | undefined,
    firstWork: Work,
    index: FileIndex,
  ): Promise<DirectoryNode> {
    const { selection, queue, signal, onDelay } = this.#options
    for (let work = firstWork, holds = 0; ; work = queue.join(work)) {
      try {
        const startMs = performance.now()
        if (await selection.locate()) work = { ...work, changes: 'all' }
        const scan = await this.#scan(before, work, index, holds > 0)
        // Half of the tree may be of one release, and half of the next.
        if (await selection.hasMoved()) continue
        const differs = scan.tree.link.id !== before?.link.id || scan.faults.length > 0
        if (differs && (await queue.settleAgain(signal, startMs))) continue
        this.#heldBy = this.#faultToWaitFor(before, scan, holds)
        if (!this.#heldBy) {
          requireOnlyFile(scan.tree, selection)
          const echoes = await this.#echoes.find(before, scan.tree)
          if (echoes.length === 0) return this.#release(scan, work)
          work = { ...work, changes: echoes.reduce(withChange, work.changes) }
          continue
        }
      } catch (error) {
        const mayPass = isShortage(error) || (before && (isPassing(error) || holds < QUIET_HOLDS))
        this.#heldBy = mayPass ? ['', error] : undefined
        if (!mayPass) this.#stuck.clear()
        if (!mayPass || signal.aborted) throw error
      }
      if (holds === QUIET_HOLDS) onDelay(this.delayedBy as string)
      await sleep(Math.min(FIRST_WAIT_MS * 2 ** holds++, LONGEST_HOLD_MS), undefined, { signal })
    }
  }

  async #scan(
    before: DirectoryNode | undefined,
    { changes, isRescan }: Work,
    index: FileIndex,
    isFrugal: boolean,
  ): Promise<Scan> {
    const startMs = performance.now()
    const progress = { ...NO_PROGRESS, isScanning: true }
    this.progress = progress
    const echoes = this.#echoes.paths
    const scanner = new Scanner({ ...this.#options, index, isRescan, isFrugal, echoes, progress })
    try {
      const tree = await scanner.scan(before, changes)
      // No watcher tells of writes in a directory that is new.
      this.#options.queue.wasWrittenAt(scanner.lastWriteMs)
      return { tree, faults: [...scanner.faults] }
    } finally {
      progress.isScanning = false
      this.lastScanMs = performance.now() - startMs
    }
  }

  #faultToWaitFor(
    before: DirectoryNode | undefined,
    { tree, faults }: Scan,
    holds: number,
  ): Fault | undefined {
    const fresh = faults.filter(([path]) => !this.isStuck(path))
    if (holds < MOST_HOLDS_FOR_ENTRIES) return fresh[0]
    // An entry with no earlier state to keep may have been in the last run's root, or be the new
    // name of something that this version removes. One that never rests cannot be waited for.
    const unread = fresh.find(
      ([path, error]) =>
        nodeAt(tree, path)?.kind === 'skipped' && !(error instanceof RestlessError),
    )
    if (!unread || !before) return unread
    return compareTrees(before, tree).gone.some(({ path }) => !nodeAt(tree, path))
      ? unread
      : undefined
  }

  #release({ tree, faults }: Scan, { changes }: Work): DirectoryNode {
    const untried = [...this.#stuck].filter(([path]) => !covers(changes, path))
    this.#stuck = new Map([...untried, ...faults])
    if (this.#stuck.size === 0) this.#stuckWaitMs = FIRST_WAIT_MS
    this.#options.queue.retry(this.#stuck.keys(), () => {
      this.#stuckWaitMs = Math.min(this.#stuckWaitMs * 2, LONGEST_STUCK_WAIT_MS)
      return this.#stuckWaitMs
    })
    return tree
  }
}

/** A single file that is left out leaves nothing to share. */
function requireOnlyFile(tree: DirectoryNode, { onlyFile }: Selection): void {
  const node = onlyFile === undefined ? tree : tree.children.get(onlyFile)
  if (node === undefined) throw new UnshareableError('it has vanished')
  if (node.kind === 'skipped') throw new UnshareableError(node.reason)
}

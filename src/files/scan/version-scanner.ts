import { setTimeout as sleep } from 'node:timers/promises'
import { cidOf } from '../../content/unixfs/block.js'
import { Backoff } from '../../runtime/loop.js'
import {
  describeFault,
  isPassing,
  isShortage,
  RestlessError,
  UnshareableError,
} from '../io/faults.js'
import { covers, type Work } from './change-queue.js'
import { FreshFiles, readEnd } from './resting.js'
import { Rewrites } from './rewrites.js'
import {
  NO_PROGRESS,
  type Scan,
  Scanner,
  type ScannerOptions,
  type ScanProgress,
} from './scanner.js'
import { BUSY, compareTrees, type DirectoryNode, nodeAt } from './tree.js'

const FIRST_HOLD_MS = 100
const LONGEST_HOLD_MS = 2_000
/** A deploy's two renames leave a moment with no folder, and most faults are gone at once. */
const QUIET_HOLDS = 2
/** About three seconds. Past that, one bad sector would stop every other change. */
const MOST_HOLDS_FOR_ENTRIES = 5
const MOST_VERSIONS_OF_LOGS = 2
/** Nothing is served meanwhile, and the settling time may be an hour. */
const LONGEST_FIRST_REST_MS = 2_000

type Fault = [path: string, error: unknown]

/** Why the served version is behind the disk. */
interface Lag {
  /** The entries that it went out without reading. */
  readonly unread: ReadonlyMap<string, unknown>
  /** What holds the next version back. */
  readonly heldBy?: Fault
}

interface VersionScannerOptions extends Omit<ScannerOptions, 'logs' | 'fresh'> {
  settleMs: number
  onDelay(reason: string): void
}

/** Scans until it has a tree that may be published. A passing fault never removes anything from it. */
export class VersionScanner {
  /** Of the scan that is under way, or else of the last one. */
  progress: ScanProgress = { ...NO_PROGRESS, isScanning: false }
  lastScanMs = 0
  readonly #options: VersionScannerOptions
  readonly #rewrites: Rewrites
  readonly #logs = new Set<string>()
  #versionsOfLogs = 0
  #lag: Lag = { unread: new Map() }

  constructor(options: VersionScannerOptions) {
    this.#options = options
    this.#rewrites = new Rewrites(options.selection, options.last, options.settleMs)
  }

  get delayedBy(): string | undefined {
    const [firstUnread] = this.#lag.unread
    const fault = this.#lag.heldBy ?? firstUnread
    return fault && `${fault[0] || 'the folder'}: ${describeFault(fault[1])}`
  }

  isUnread(path: string): boolean {
    return this.#lag.unread.has(path)
  }

  /** @throws When the folder is gone, on abort, and for a busy single file unless it `mayWait`. */
  async next(
    before: DirectoryNode | undefined,
    work: Work,
    mayWait: boolean,
  ): Promise<DirectoryNode> {
    const { selection, queue, signal, onDelay } = this.#options
    for (const holds = new Backoff(FIRST_HOLD_MS, LONGEST_HOLD_MS); ; queue.join(work)) {
      let heldBy: Fault | undefined
      try {
        const scan = await this.#scanInQuiet(before, work, holds.failures > 0)
        if (!scan) continue
        const busy = busyOnlyFile(scan, selection.onlyFile)
        if (busy && !mayWait) throw busy[1]
        heldBy = this.#faultToWaitFor(before, scan, holds.failures) ?? busy
        if (!heldBy) {
          requireOnlyFile(scan.tree, selection.onlyFile)
          if (before && (await this.#findsLogs(before, scan.tree))) continue
          const untried = [...this.#lag.unread].filter(([path]) => !covers(work.changes, path))
          this.#lag = { unread: new Map([...untried, ...scan.faults]) }
          // No watcher tells when a writer closes its file.
          queue.retry([...this.#lag.unread.keys(), ...this.#rewrites.keepBusyOf(scan.tree)])
          return scan.tree
        }
      } catch (error) {
        const mayPass = isPassing(error) || holds.failures < QUIET_HOLDS
        if (signal.aborted || !(before ? mayPass : isShortage(error))) {
          this.#lag = { unread: new Map() }
          throw error
        }
        heldBy = ['', error]
      }
      this.#lag = { ...this.#lag, heldBy }
      if (holds.failures === QUIET_HOLDS) onDelay(this.delayedBy as string)
      await sleep(holds.next(), undefined, { signal })
    }
  }

  /** Undefined if the scan may hold half of a change, or half of each of two releases. */
  async #scanInQuiet(
    before: DirectoryNode | undefined,
    work: Work,
    isFrugal: boolean,
  ): Promise<Scan | undefined> {
    const { selection, queue, signal, settleMs } = this.#options
    const startMs = performance.now()
    if (await selection.locate()) Object.assign(work, { changes: 'all', isPoll: false })
    const restMs = before ? settleMs : Math.min(settleMs, LONGEST_FIRST_REST_MS)
    const fresh = new FreshFiles(selection, restMs, signal)
    const scanner = new Scanner({ ...this.#options, logs: this.#logs, fresh }, work, isFrugal)
    this.progress = scanner.progress
    const scan = await scanner.scan(before)
    this.lastScanMs = performance.now() - startMs
    const differs = scan.tree.link.id !== before?.link.id
    // No watcher tells of writes in a directory that is new, nor of those that a poll finds.
    queue.wasWrittenAt(differs && work.isPoll ? Date.now() : scan.lastWriteMs)
    if (await selection.hasMoved()) return undefined
    const mayBeHalf = differs || scan.faults.size > 0
    if (mayBeHalf && (await queue.settleAgain(signal, startMs))) return undefined
    if (!differs) return scan
    const unfinished = await this.#rewrites.unfinishedIn(scan.tree, before)
    const { tree, unrested } = await fresh.confirm(scan.tree, before, unfinished)
    for (const path of unrested) queue.suspect(path)
    return unrested.length > 0 && (await selection.hasMoved()) ? undefined : { ...scan, tree }
  }

  #faultToWaitFor(
    before: DirectoryNode | undefined,
    { tree, faults }: Scan,
    holds: number,
  ): Fault | undefined {
    const fresh = [...faults].filter(([path]) => !this.isUnread(path))
    if (holds < MOST_HOLDS_FOR_ENTRIES) return fresh[0]
    // An entry with no earlier state to keep may have been in the last run's root, or be the new
    // name of something that this version removes. One that never rests cannot be waited for.
    if (before && compareTrees(before, tree).gone.every(({ path }) => nodeAt(tree, path))) return
    return fresh.find(
      ([path, error]) =>
        nodeAt(tree, path)?.kind === 'skipped' && !(error instanceof RestlessError),
    )
  }

  /**
   * A file that each root is written to would make the next root, without end. So files that make
   * several versions in a row all alone, each time ending with the root before, are left out.
   */
  async #findsLogs(before: DirectoryNode, after: DirectoryNode): Promise<boolean> {
    if (before.link.id === after.link.id) return false
    const changed = compareTrees(before, after).come.filter(({ kind }) => kind !== 'directory')
    let areLogs = changed.length > 0
    for (const node of changed) {
      const bytes: false | Buffer | undefined =
        areLogs && (await readEnd(this.#options.selection, node))
      areLogs = !!bytes && bytes.includes(`${cidOf(before.link)}`)
    }
    this.#versionsOfLogs = areLogs ? this.#versionsOfLogs + 1 : 0
    if (this.#versionsOfLogs <= MOST_VERSIONS_OF_LOGS) return false
    for (const { path } of changed) this.#logs.add(path)
    return true
  }
}

/** A single file is the root itself, so nothing can stand in for it. */
function busyOnlyFile({ tree, faults }: Scan, onlyFile: string | undefined): Fault | undefined {
  const node = onlyFile === undefined ? undefined : nodeAt(tree, onlyFile)
  if (!node || !('reason' in node)) return undefined
  const isBusy = node.reason === BUSY || faults.get(node.path) instanceof RestlessError
  return isBusy ? [node.path, new RestlessError(BUSY)] : undefined
}

/** A single file that is left out leaves nothing to share. */
function requireOnlyFile(tree: DirectoryNode, onlyFile: string | undefined): void {
  const node = nodeAt(tree, onlyFile ?? '')
  if (node === undefined) throw new UnshareableError('it has vanished')
  if ('reason' in node) throw new UnshareableError(node.reason)
}

import { describeFault } from './faults.js'

const FIRST_WAIT_MS = 100
const LONGEST_HOLD_MS = 2_000
/** About three seconds. Past that, one bad sector would stop every other change. */
const MOST_HOLDS_FOR_ENTRIES = 5
const LONGEST_ENTRY_WAIT_MS = 60_000

/** Decides, after passing faults, whether a version waits, and when to try again. */
export class Retries {
  /** Scans in a row whose version was held back. */
  holds = 0
  /** Why the root lags behind the disk, if it does. */
  cause: string | undefined
  /** Entries that a version went out without reading, with the error of each. */
  #stuck: ReadonlyMap<string, unknown> = new Map()
  #entryWaitMs = FIRST_WAIT_MS

  get stuckPaths(): Iterable<string> {
    return this.#stuck.keys()
  }

  isStuck(path: string): boolean {
    return this.#stuck.has(path)
  }

  /** Counts a version that is held back, and returns how long to wait. */
  hold(path: string, error: unknown): number {
    this.cause = describe(path, error)
    return Math.min(FIRST_WAIT_MS * 2 ** this.holds++, LONGEST_HOLD_MS)
  }

  /** The fault, among those of one scan, that its version should wait for. */
  worthWaitingFor(faults: ReadonlyMap<string, unknown>): [string, unknown] | undefined {
    if (this.holds >= MOST_HOLDS_FOR_ENTRIES) return undefined
    return [...faults].find(([path]) => !this.#stuck.has(path))
  }

  /** A version goes out, with `stuck` unread. */
  release(stuck: ReadonlyMap<string, unknown>): void {
    const [first] = stuck
    this.holds = 0
    this.cause = first && describe(...first)
    this.#stuck = stuck
    if (!first) this.#entryWaitMs = FIRST_WAIT_MS
  }

  /** What stays stuck when only the paths for which `wasTried` holds were looked at again. */
  stillStuck(wasTried: (path: string) => boolean): [string, unknown][] {
    return [...this.#stuck].filter(([path]) => !wasTried(path))
  }

  /** How long until the stuck entries are tried again. It grows with each call. */
  nextEntryWaitMs(): number {
    this.#entryWaitMs = Math.min(this.#entryWaitMs * 2, LONGEST_ENTRY_WAIT_MS)
    return this.#entryWaitMs
  }
}

function describe(path: string, error: unknown): string {
  return `${path || 'the folder'}: ${describeFault(error)}`
}
